"""What keywords may be. scikit-learn checks them, by classes that it keeps in a private module."""

from numbers import Integral, Real

from sklearn.utils._param_validation import Interval, StrOptions

__all__ = ["COUNT", "POSITIVE", "Interval", "StrOptions"]

COUNT = [Interval(Integral, 1, None, closed="left"), None]
POSITIVE = Interval(Real, 0, None, closed="neither")
