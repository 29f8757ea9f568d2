"""The progress bar of fits and comparisons."""

import contextlib
import html
import itertools
import sys
from collections.abc import Callable, Iterator

Advance = Callable[[dict[str, float]], None]


@contextlib.contextmanager
def progress_bar(title: str, total: int, shown: bool | None) -> Iterator[Advance]:
    """Gives a function to call with each step's metrics.

    If `shown` is None, the bar appears only in a terminal or a notebook, and is removed at the end.
    """
    if shown is False:
        yield lambda metrics: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if console.is_jupyter and shown is None:
        yield from _in_notebook(title, total)
        return
    if not (shown or (sys.stderr is not None and sys.stderr.isatty())):
        yield lambda metrics: None
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[metrics]}", markup=False),
    )
    with progress.Progress(*columns, console=console, transient=not shown, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, metrics="")
        yield lambda metrics: bar.update(
            task, advance=1, metrics=" ".join(f"{k}={v:.4g}" for k, v in metrics.items() if k != "weight")
        )


def _in_notebook(title: str, total: int) -> Iterator[Advance]:
    """rich's bar needs ipywidgets there. A browser has one built in."""
    from IPython.display import HTML, display

    steps = itertools.count()

    def next_bar() -> HTML:
        return HTML(f'{html.escape(title)} <progress value="{next(steps)}" max="{total}"></progress>')

    handle = display(next_bar(), display_id=True)
    try:
        yield lambda metrics: handle.update(next_bar())
    finally:
        handle.update(HTML(""))
