# The public data sets. `read` holds keywords for pandas' reader, and columns without a header are
# named column_1, column_2, ... `splits` is the number of standard splits (5 unless given). With two
# files, the first holds the training rows and the second the test rows. For an archive, `sha256` is
# that of the member. Licences are those that UCI lists, and were not checked against its live pages.

concrete:
  task: regression
  credit: Yeh, 1998
  licence: CC BY 4.0
  target: Concrete compressive strength(MPa, megapascals)
  splits: 20
  files:
    - name: Concrete_Data.xls
      sha256: 710076c66b9ca3f8050e7942f3dcbdbe04013534daeb0077ffd3079a52d8e0c4
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/concrete/compressive/Concrete_Data.xls

energy:
  task: regression
  credit: Tsanas and Xifara, 2012
  licence: CC BY 4.0
  target: Y1
  drop: [Y2]  # a second target
  splits: 20
  files:
    - name: ENB2012_data.xlsx
      sha256: 0089fcffc1415e41e2ff63730cca5280efe54fc43d722dfde1b0aaa808e35dc4
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/00242/ENB2012_data.xlsx

kin8nm:
  task: regression
  credit: Ghahramani (DELVE), 1996
  licence: unverified (OpenML)
  target: "y"
  splits: 20
  files:
    - name: dataset_2175_kin8nm.csv
      sha256: 7b9bf0301ac936d88122557a151e1ba8f1ebc278fcf46d9f3c6d462debdbc8ad
      url: https://www.openml.org/data/get_csv/3626/dataset_2175_kin8nm.arff

naval:
  task: regression
  credit: Coraddu, Oneto, Ghio, Savio, Anguita and Figari, 2014
  licence: CC BY 4.0 at UCI, but the authors' README forbids commercial use
  read: {sep: '\s+', header: null}
  target: column_17
  drop: [column_18]  # a second target
  splits: 20
  files:
    - name: data.txt
      sha256: de0ea69da1efaab8b9655ffed828547d10dd68c1fb8c6e0163e6a988def393a6
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/00316/UCI%20CBM%20Dataset.zip
      member: UCI CBM Dataset/data.txt

power:
  task: regression
  credit: Tüfekci and Kaya, 2014
  licence: CC BY 4.0
  read: {sheet_name: Sheet5}  # the row order of the published splits
  target: PE
  splits: 20
  files:
    - name: Folds5x2_pp.xlsx
      sha256: ccd490981db2a2f079963b3d9f0aea30d9d338900a0285428dfc6385396f4651
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/00294/CCPP.zip
      member: CCPP/Folds5x2_pp.xlsx

protein:
  task: regression
  credit: Rana, 2013
  licence: CC BY 4.0
  target: RMSD
  files:
    - name: CASP.csv
      sha256: 4277cfcb4e91a181746cbc654f001b57951c9e6a80f4f795fdb5c807e0848f40
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/00265/CASP.csv

wine:
  task: regression
  credit: Cortez, Cerdeira, Almeida, Matos and Reis, 2009
  licence: CC BY 4.0
  read: {sep: ";"}
  target: quality
  splits: 20
  files:
    - name: winequality-red.csv
      sha256: 4a402cf041b025d4566d954c3b9ba8635a3a8a01e039005d97d6a710278cf05e
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/wine-quality/winequality-red.csv

yacht:
  task: regression
  credit: Gerritsma, Onnink and Versluis, 1981
  licence: CC BY 4.0
  read: {sep: '\s+', header: null}
  target: column_7
  splits: 20
  files:
    - name: yacht_hydrodynamics.data
      sha256: 00dfecc0fc01ddd4c90b558a3ac11b246df8ebcfea130724223475a9a67f0ea1
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/00243/yacht_hydrodynamics.data

bike:
  task: regression
  credit: Fanaee-T and Gama, 2013
  licence: CC BY 4.0
  target: cnt
  drop: [instant, casual, registered]  # a row number, and two parts of the target
  files:
    - name: hour.csv
      sha256: e03de4ee4ef4dc376ac6e04bf829673c6269e8eba5c60fa121640fa2f829504f
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/00275/Bike-Sharing-Dataset.zip
      member: hour.csv

abalone:
  task: regression
  credit: Nash, Sellers, Talbot, Cawthorn and Ford, 1994
  licence: CC BY 4.0
  read: {header: null}
  target: column_9
  files:
    - name: abalone.data
      sha256: de37cdcdcaaa50c309d514f248f7c2302a5f1f88c168905eba23fe2fbc78449f
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/abalone/abalone.data

adult:
  task: classification
  credit: Becker and Kohavi, 1996
  licence: CC BY 4.0
  read: {header: null, skipinitialspace: true, na_values: "?", comment: "|"}
  target: column_15
  relabel: {"<=50K.": "<=50K", ">50K.": ">50K"}
  splits: 1
  files:
    - name: adult.data
      sha256: 5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/adult/adult.data
    - name: adult.test
      sha256: a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/adult/adult.test

bank:
  task: classification
  credit: Moro, Cortez and Rita, 2014
  licence: CC BY 4.0
  read: {sep: ";", na_values: unknown}
  target: "y"
  drop: [duration]  # known only after the call
  files:
    - name: bank-additional-full.csv
      sha256: 74adfc578bf77a7ff4bb1ba4a9f8709d9e3c6907342959c2c8416847e0afb4d8
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/00222/bank-additional.zip
      member: bank-additional/bank-additional-full.csv

letter:
  task: classification
  credit: Slate, 1991
  licence: CC BY 4.0
  read: {header: null}
  target: column_1
  files:
    - name: letter-recognition.data
      sha256: 2b89f3602cf768d3c8355267d2f13f2417809e101fc2b5ceee10db19a60de6e2
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/letter-recognition/letter-recognition.data

german:
  task: classification
  credit: Hofmann, 1994
  licence: CC BY 4.0
  read: {sep: '\s+', header: null}
  target: column_21
  files:
    - name: german.data
      sha256: b21f3d81db8071257d5ff1deaeba1fd4303b62712e6fcc9715c7a86202cb5871
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/statlog/german/german.data

miniboone:
  task: density
  credit: Roe, 2010; prepared by Papamakarios, Pavlakou and Murray, 2017
  licence: CC BY 4.0 at UCI; the Zenodo copy is unverified
  splits: 1  # trains on the paper's validation rows, so scores do not compare with published ones
  files:
    - name: val.npy
      sha256: 104f35c387c982cd550e5d6142e8b4075d746001508e65c1a90efcb83301839d
      url: https://zenodo.org/record/1161203/files/data.tar.gz
      member: data/miniboone/data.npy
      maf_part: validation
    - name: test.npy
      sha256: 01b3fc605f334e951fed477a09a7fcd69cdc440d9204111ca253ecdf0e7590de
      url: https://zenodo.org/record/1161203/files/data.tar.gz
      member: data/miniboone/data.npy
      maf_part: test

magic:
  task: density
  credit: Bock, 2004
  licence: CC BY 4.0
  read: {header: null}
  drop: [column_11]  # the class
  files:
    - name: magic04.data
      sha256: e9314b7ebd4b4b59a3b3d65f7316663963777b16a46786877651dbbaa640b36a
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/magic/magic04.data

parkinsons:
  task: density
  credit: Tsanas and Little, 2009
  licence: CC BY 4.0
  # Keeps the voice measures, less two that are multiples of others.
  drop: ["subject#", age, sex, test_time, motor_UPDRS, total_UPDRS, "Jitter:DDP", "Shimmer:DDA"]
  files:
    - name: parkinsons_updrs.data
      sha256: f2c7d5025dec4e92e7feae367a5f7ccf58789a10ac6b54bdf15976c599f9dd39
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/parkinsons/telemonitoring/parkinsons_updrs.data

wine_white:
  task: density
  credit: Cortez, Cerdeira, Almeida, Matos and Reis, 2009
  licence: CC BY 4.0
  read: {sep: ";"}
  drop: [quality]
  files:
    - name: winequality-white.csv
      sha256: 76c3f809815c17c07212622f776311faeb31e87610d52c26d87d6e361b169836
      url: https://archive.ics.uci.edu/ml/machine-learning-databases/wine-quality/winequality-white.csv

# Tables of TabArena (Erickson et al. 2025). They have no one file to download: see docs/pipeline.md.

arena_concrete:
  task: regression
  credit: OpenML task 363625, as curated by TabArena
  licence: "CC BY 4.0"
  target: ConcreteCompressiveStrength
  splits: 1
  arena: {file: concrete_compressive_strength.csv.gz, metric: rmse}

arena_airfoil:
  task: regression
  credit: OpenML task 363612, as curated by TabArena
  licence: "CC BY 4.0"
  target: scaled-sound-pressure
  splits: 1
  arena: {file: airfoil_self_noise.csv.gz, metric: rmse, categorical: [attack-angle]}

arena_fish:
  task: regression
  credit: OpenML task 363698, as curated by TabArena
  licence: "CC BY 4.0"
  target: LC50
  splits: 1
  arena: {file: QSAR_fish_toxicity.csv.gz, metric: rmse}

arena_insurance:
  task: regression
  credit: OpenML task 363675, as curated by TabArena
  licence: "Database Contents License (DbCL) v1.0"
  target: charges
  splits: 1
  arena: {file: healthcare_insurance_expenses.csv.gz, metric: rmse}

arena_wine:
  task: regression
  credit: OpenML task 363708, as curated by TabArena
  licence: "CC BY 4.0"
  target: median_wine_quality
  splits: 1
  arena: {file: wine_quality.csv.gz, metric: rmse}

arena_protein:
  task: regression
  credit: OpenML task 363693, as curated by TabArena
  licence: "CC BY 4.0"
  target: ResidualSize
  splits: 1
  arena: {file: physiochemical_protein.csv.gz, metric: rmse}

arena_diamonds:
  task: regression
  credit: OpenML task 363631, as curated by TabArena
  licence: "MIT License"
  target: price
  splits: 1
  arena: {file: diamonds.csv.gz, metric: rmse}

arena_credit:
  task: classification
  credit: OpenML task 363626, as curated by TabArena
  licence: "CC BY 4.0"
  target: good_or_bad_customer
  splits: 1
  arena: {file: credit-g.csv.gz, metric: 1-auc}

arena_diabetes:
  task: classification
  credit: OpenML task 363629, as curated by TabArena
  licence: "CC0: Public Domain"
  target: TestedPositiveForDiabetes
  splits: 1
  arena: {file: diabetes.csv.gz, metric: 1-auc}

arena_maternal:
  task: classification
  credit: OpenML task 363685, as curated by TabArena
  licence: "CC BY 4.0"
  target: RiskLevel
  splits: 1
  arena: {file: maternal_health_risk.csv.gz, metric: log_loss}

arena_splice:
  task: classification
  credit: OpenML task 363702, as curated by TabArena
  licence: "CC BY 4.0"
  target: SiteType
  splits: 1
  arena: {file: splice.csv.gz, metric: log_loss}

arena_bank:
  task: classification
  credit: OpenML task 363618, as curated by TabArena
  licence: "CC BY 4.0"
  target: SubscribeTermDeposit
  splits: 1
  arena: {file: bank-marketing.csv.gz, metric: 1-auc}

arena_blood:
  task: classification
  credit: OpenML task 363621, as curated by TabArena
  licence: "CC BY 4.0"
  target: DonatedBloodInMarch2007
  splits: 1
  arena: {file: blood-transfusion-service-center.csv.gz, metric: 1-auc}

arena_churn:
  task: classification
  credit: OpenML task 363623, as curated by TabArena
  licence: "MIT License"
  target: CustomerChurned
  splits: 1
  arena:
    file: churn.csv.gz
    metric: 1-auc
    categorical: [state, area_code, international_plan, voice_mail_plan]

arena_qsar:
  task: classification
  credit: OpenML task 363696, as curated by TabArena
  licence: "CC BY 4.0"
  target: Biodegradable
  splits: 1
  arena:
    file: qsar-biodeg.csv.gz
    metric: 1-auc
    categorical:
      [Presence_CBr_At_Dist1, Presence_CCl_At_Dist3, N073_chemical_substructure,
       Presence_CBr_At_Dist4, C026_chemical_substructure]
