"""Numbers as a reader takes them in."""

import numpy as np

_SIZES = ((1e12, "trillion"), (1e9, "billion"), (1e6, "million"))


def plain(value: float, digits: int = 7) -> str:
    """With no exponent, unless it is tiny or vast. A year or a short code gets no comma.

    >>> plain(268_512_345.6, 3), plain(2024.0), plain(0.012345, 3)
    ('268,512,346', '2024', '0.0123')
    """
    if not 1e-6 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    decimals = max(0, digits - 1 - int(np.floor(np.log10(abs(value)))))
    text = f"{value:{',' if abs(value) >= 10_000 else ''}.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def rounded(value: float, digits: int = 3) -> str:
    """
    >>> rounded(268_512_345.6), rounded(-1234.5), rounded(0.5)
    ('269 million', '-1,230', '0.5')
    """
    value = float(f"{value:.{digits}g}")
    for size, word in _SIZES:
        if size <= abs(value) < 1e15:
            return f"{plain(value / size, digits)} {word}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 and value % 1 == 0 else plain(value, digits)


def figure(value: float | None) -> str:
    """For a table of scores: four digits, or all those before the point."""
    if value is None:
        return ""
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e12 else f"{value:#.4g}"


def brief(value: float, digits: int = 4) -> str:
    """For a narrow cell.

    >>> brief(268_512_345.6)
    '268.5M'
    """
    number, _, word = rounded(value, digits).partition(" ")
    return number + word[:1].upper()


def share(value: float) -> str:
    """In whole per cent, but for one near 0 or 100.

    >>> share(0.516), share(0.034), share(0.9962), share(1)
    ('52%', '3.4%', '99.6%', '100%')
    """
    return f"{value:.1%}" if 0 < value < 0.095 or 0.95 < value < 1 else f"{value:.0%}"


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}{'.' * (not text.endswith('.'))}"
