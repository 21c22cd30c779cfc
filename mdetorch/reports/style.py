"""The figure class, colors and text handling that all charts share."""

import io
import warnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLACK = "#1f2933"
DARK_GRAY = "#616e7c"
LIGHT_GRAY = "#d9dee4"
BLUE = "#2470b3"
RED = "#d6452d"
AMBER = "#fbe3a4"
GREEN = "#5fb583"
# No reds: red stands for `irregular`.
CLASS_COLORS = [matplotlib.colormaps["tab20"](index) for index in (0, 2, 4, 8, 10, 12, 14, 16, 18, 1, 3, 5, 9)]


class Chart(Figure):
    """A figure that does not use pyplot, and that a notebook displays as SVG."""

    def add_panel(self, left: float, bottom: float, width: float, height: float) -> Axes:
        """Add styled axes at a position in inches. A layout engine would double the rendering time."""
        figure_width, figure_height = self.get_size_inches()
        axes = self.add_axes(
            (left / figure_width, bottom / figure_height, width / figure_width, height / figure_height)
        )
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(LIGHT_GRAY)
        axes.tick_params(labelsize=9, color=LIGHT_GRAY, labelcolor=DARK_GRAY)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set(color=DARK_GRAY, size=9)
        return axes

    def to_svg(self) -> str:
        """Render with text as SVG text, because browsers have fonts for scripts that matplotlib's fonts lack."""
        buffer = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
            self.savefig(buffer, format="svg", metadata={"Date": None})
        return buffer.getvalue()

    _repr_svg_ = to_svg


def set_title(axes: Axes, text: str) -> None:
    """Set a left-aligned title in the style of all charts."""
    axes.set_title(text, loc="left", fontsize=10, color=BLACK, y=1)


def escape_label(text: str, max_length: int = 20) -> str:
    """Truncate a user's `text`, and escape it so that matplotlib sees neither math text nor a hidden legend entry."""
    if len(text) > max_length:
        text = text[: max_length - 1] + "…"
    text = "".join(character if character.isprintable() else " " for character in text).replace("$", r"\$")
    return " " + text if text.startswith("_") else text
