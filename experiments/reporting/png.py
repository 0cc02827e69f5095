import io

from matplotlib.figure import Figure


def png(figure: Figure) -> bytes:
    saved = io.BytesIO()
    figure.savefig(saved, format="png", dpi=110)
    return saved.getvalue()
