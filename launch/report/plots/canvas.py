"""Drawing to a PNG with matplotlib's objects alone: no pyplot, no window, and no import until it is needed."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GREY = "#6b7280"
COLOURS = ("#2563eb", "#c2410c", "#047857", "#7e22ce", "#a16207", "#be185d")
MARKERS = "osD^vP"

_STYLE: Any = {
    "text.parse_math": False,  # Titles and principles are the user's text, in which $ is a dollar.
    "font.size": 9,
    "text.color": "#1f2937",
    "axes.labelcolor": "#374151",
    "axes.edgecolor": "#9ca3af",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Plot:
    key: str
    title: str
    png: bytes
    note: str = ""


def draw(paint: Callable[["Axes"], object], width: float, height: float, fit: bool = True) -> bytes:
    """The size is in inches. Without `fit` the margins are fixed, which is twice as fast and lines plots up."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Such as a glyph that the font lacks.
        figure = Figure((width, height), dpi=160, layout="constrained" if fit else None)
        paint(figure.add_subplot() if fit else figure.add_axes((0.2, 0.22, 0.75, 0.68)))
        figure.savefig(png := io.BytesIO(), format="png", metadata={"Software": None})
    return png.getvalue()
