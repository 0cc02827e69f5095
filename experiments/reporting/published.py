"""Test NLL on the standard regression splits, quoted from papers and not measured here."""

_DATASETS = ("concrete", "energy", "kin8nm", "naval", "power", "protein", "wine", "yacht")
NGBOOST = "NGBoost (Duan et al. 2020)"

_ROWS = {
    "MC dropout, tuned (Gal and Ghahramani)": (2.93, 1.21, -1.14, -4.45, 2.80, 2.87, 0.93, 1.25),
    "Deep ensembles (Lakshminarayanan et al. 2017)": (
        *(3.06, 1.38, -1.20, -5.63, 2.79, 2.83, 0.94, 1.18),
    ),
    NGBOOST: (3.04, 0.60, -0.49, -5.34, 2.79, 2.81, 0.91, 0.20),
    "Wasserstein boosting (Matsubara 2024)": (2.83, 0.53, -0.44, -5.47, 2.60, 2.70, 0.95, 0.16),
    # None: a figure that comes from density spikes on a gridded target, and does not compare.
    "TabResFlow (2025)": (2.90, 0.77, -1.29, -5.30, 2.60, 1.95, None, 0.67),
    "Best found in any paper": (2.83, 0.53, -1.29, -6.33, 2.60, 1.95, 0.89, 0.16),
    "TabPFN (a third party's unreviewed run)": (2.21, 0.15, -1.27, None, 2.28, 1.73, None, -0.73),
}
PUBLISHED_NLL = {name: dict(zip(_DATASETS, row, strict=True)) for name, row in _ROWS.items()}
