"""A progress bar for someone at a terminal or a notebook, which leaves no trace. Silence for anyone else."""

import contextlib
import html
import itertools
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


@contextlib.contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each of `total` steps."""
    console = Console(stderr=True)
    if console.is_jupyter:
        yield from _in_notebook(title, total)
    elif sys.stderr is not None and sys.stderr.isatty():
        columns = TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=total)
            yield lambda: bar.advance(task)
    else:
        yield lambda: None


def _in_notebook(title: str, total: int) -> Iterator[Callable[[], None]]:
    """rich's bar needs ipywidgets there. A browser has one built in."""
    from IPython.display import HTML, display

    steps = itertools.count()

    def next_bar() -> HTML:
        return HTML(f'{html.escape(title)} <progress value="{next(steps)}" max="{total}"></progress>')

    handle = display(next_bar(), display_id=True)
    try:
        yield lambda: handle.update(next_bar())
    finally:
        handle.update(HTML(""))
