"""The progress bar that `verbose` asks for."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(title: str, total: int, shown: bool) -> Iterator[Callable[[dict[str, float]], None]]:
    """Gives a function to call with each round's metrics."""
    if not shown:
        yield lambda metrics: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[metrics]}", markup=False),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, metrics="")
        yield lambda metrics: bar.update(
            task, advance=1, metrics=" ".join(f"{k}={v:.4g}" for k, v in metrics.items() if k != "weight")
        )
