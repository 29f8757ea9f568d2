"""The look that all plots share. It is set on each Axes, so the user's matplotlib settings stay theirs."""

import io
import itertools
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import attrs

from ensemble_kit.analysis.display.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend
else:
    # matplotlib takes half a second to import, and a printed comparison does not need it.
    Axes = Legend = Any

# Mostly Okabe and Ito's colours, which colour-blind readers can tell apart. Of the default models, the
# bagged models get the blues and the boosted ones the oranges.
MODEL_COLORS = ("#8c6bb1", "#56b4e9", "#0060a0", "#e69f00", "#cc4c02", "#009e73", "#cc79a7", "#7f7f2a")
CLASS_COLORS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#8c6bb1",
    "#7f7f2a",
    "#444444",
    "#e7298a",
)
ACCENT, INK, MUTED, FAINT = "#0060a0", "#22272e", "#6b7480", "#e4e7eb"
FONT_SIZE = 9.5


@attrs.frozen
class Panel:
    draw: Callable[[Axes], None]
    title: str = ""  # Needed where a study has several.
    inches: tuple[float, float] = (4.6, 3.4)


def colors_of(names: Iterable[Any], palette: tuple[str, ...] = MODEL_COLORS) -> dict[Any, str]:
    return dict(zip(names, itertools.cycle(palette)))


def label(value: object, max_length: int = 28) -> str:
    """matplotlib would read what lies between two dollar signs as mathematics."""
    return printable(value, max_length).replace("$", r"\$")


def style(ax: Axes, x_label: str, y_label: str = "", grid: Any = "both") -> None:
    ax.set_xlabel(label(x_label, 60), fontsize=FONT_SIZE, color=INK)
    ax.set_ylabel(label(y_label, 44), fontsize=FONT_SIZE, color=INK)
    ax.tick_params(which="both", length=0, pad=5, labelsize=FONT_SIZE - 0.5, labelcolor=INK)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color("#b8bec6")
    ax.set_axisbelow(True)
    if grid:
        ax.grid(axis=grid, color=FAINT, linewidth=0.7)


def name_rows(ax: Axes, names: Iterable[object]) -> None:
    """Labels the positions 0, 1, ... from the top down."""
    labels = [label(name, 22) for name in names]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=5)


def rows_panel(draw: Callable[[Axes], None], n_rows: int) -> Panel:
    return Panel(draw, inches=(4.6, 1.2 + 0.28 * max(n_rows, 3)))


def in_percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6):g}%")


def legend(ax: Axes, entries: dict[Any, Any], characters: int = 58) -> Legend:
    """Below the axes, where it hides nothing, in as many columns as fit in a line of `characters`."""
    labels = [label(name, 24) for name in entries]
    # Before 3.10, matplotlib drops a label that starts with an underscore.
    labels = [f" {each}" if each.startswith("_") else each for each in labels]
    n_columns = max(1, characters // (max(map(len, labels), default=0) + 2))
    return ax.legend(
        list(entries.values()),
        labels,
        loc="upper center",
        bbox_to_anchor=(0.47, 0),
        borderaxespad=3.8,
        ncols=n_columns,
        frameon=False,
        fontsize=FONT_SIZE - 1,
        handlelength=1.6,
        handletextpad=0.5,
        columnspacing=1.0,
    )


def show(panels: list[Panel], title: str, ax: Any) -> Any:
    """Draws on the Axes given, one panel on each, or on a new pyplot figure. Returns what it drew on."""
    if ax is None:
        from matplotlib import pyplot

        n_columns = min(len(panels), 3)
        n_rows = -(-len(panels) // n_columns)
        width, height = panels[0].inches
        figure = pyplot.figure(figsize=(1.2 * width * n_columns, 1.2 * height * n_rows), layout="constrained")
        new = [figure.add_subplot(n_rows, n_columns, place + 1) for place in range(len(panels))]
        ax = new if len(new) > 1 else new[0]
    axes = list(getattr(ax, "flat", ax)) if isinstance(ax, Iterable) else [ax]
    for panel, each in zip(panels, axes, strict=False):
        _draw(panel, each, panel.title or title)
    return ax


def as_svg(panel: Panel) -> bytes:
    """Drawn without pyplot, so that no window opens and no notebook shows it a second time."""
    import matplotlib.style
    from matplotlib.figure import Figure

    output = io.BytesIO()
    # As text, and not outlines, labels in any script are drawn with the fonts of the reader's browser.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "ensemble_kit"}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=panel.inches, layout="constrained")
        _draw(panel, figure.add_subplot(), panel.title)
        figure.savefig(
            output,
            format="svg",
            transparent=True,
            dpi=150,
            metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]),
        )
    return output.getvalue()


def _draw(panel: Panel, ax: Axes, title: str) -> None:
    panel.draw(ax)
    ax.set_title(label(title, 60), loc="left", fontsize=FONT_SIZE + 0.5, fontweight="bold", color=INK)
