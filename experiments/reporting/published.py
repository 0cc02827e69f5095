"""Scores that are quoted from other people's work, and not measured here."""

_DATASETS = ("concrete", "energy", "kin8nm", "naval", "power", "protein", "wine", "yacht")

# Test NLL on the standard regression splits.
_ROWS = {
    "MC dropout, tuned (Gal and Ghahramani)": (2.93, 1.21, -1.14, -4.45, 2.80, 2.87, 0.93, 1.25),
    "Deep ensembles (Lakshminarayanan et al. 2017)": (
        *(3.06, 1.38, -1.20, -5.63, 2.79, 2.83, 0.94, 1.18),
    ),
    "NGBoost (Duan et al. 2020)": (3.04, 0.60, -0.49, -5.34, 2.79, 2.81, 0.91, 0.20),
    "Wasserstein boosting (Matsubara 2024)": (2.83, 0.53, -0.44, -5.47, 2.60, 2.70, 0.95, 0.16),
    # None: a figure that comes from density spikes on a gridded target, and does not compare.
    "TabResFlow (2025)": (2.90, 0.77, -1.29, -5.30, 2.60, 1.95, None, 0.67),
    "Best found in any paper": (2.83, 0.53, -1.29, -6.33, 2.60, 1.95, 0.89, 0.16),
    "TabPFN (a third party's unreviewed run)": (2.21, 0.15, -1.27, None, 2.28, 1.73, None, -0.73),
}
PUBLISHED_NLL = {name: dict(zip(_DATASETS, row, strict=True)) for name, row in _ROWS.items()}

ARENA_PEERS = ("tuned CatBoost", "tuned TabM", "AutoGluon 1.4", "TabICL v2")
# Errors on repeat 0, fold 0, from github.com/autogluon/tabarena at 29bdbf9c.
TABARENA = {
    "arena_concrete": (4.34931, 4.37433, 4.06882, 3.67295),
    "arena_airfoil": (1.19433, 0.977305, 1.10887, 1.01539),
    "arena_fish": (0.910836, 0.910916, 0.913974, 0.894266),
    "arena_insurance": (4099.42, 4101.56, 4099.46, 4042.47),
    "arena_wine": (0.595153, 0.596595, 0.59207, 0.587526),
    "arena_protein": (3.41758, 3.25801, 3.14694, 3.02777),
    "arena_diamonds": (529.637, 525.528, 513.561, 502.906),
    "arena_credit": (0.208632, 0.211752, 0.215128, 0.21141),
    "arena_diabetes": (0.160776, 0.174833, 0.154552, 0.154819),
    "arena_maternal": (0.423541, 0.454125, 0.409423, 0.354228),
    "arena_splice": (0.0943967, 0.0971119, 0.0782988, 0.0738952),
    "arena_bank": (0.224945, 0.225744, 0.224414, 0.22296),
    "arena_blood": (0.292193, 0.289825, 0.260965, 0.254825),
    "arena_churn": (0.0660348, 0.0636393, 0.0609654, 0.0551662),
    "arena_qsar": (0.0724565, 0.0658564, 0.0685613, 0.0644859),
}
