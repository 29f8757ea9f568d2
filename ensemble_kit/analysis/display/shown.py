"""One way for a result to show itself as text, in a terminal and in a notebook."""

from collections.abc import Iterator

from rich.console import Console, ConsoleOptions, RenderableType

from ensemble_kit.analysis.display import markup, terminal


class Shown:
    """A subclass supplies `_blocks`."""

    __slots__ = ()

    def _blocks(self) -> list[terminal.Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return terminal.as_text(self._blocks())

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        yield terminal.renderable(self._blocks(), options.max_width)

    def _repr_html_(self) -> str:
        return markup.for_notebook(self._blocks())
