"""A run's progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LOG_LINE_COUNT = 10


@contextmanager
def show_progress(round_count: int) -> Iterator[Callable[[int, str], None]]:
    """Show a live bar on a terminal, or print ten lines of progress to a log such as that of `flwr run`.

    Yields:
        The function to call with the number and the status text of each finished round.
    """
    console = Console()
    columns = MofNCompleteColumn(), BarColumn(20), TextColumn("{task.description}"), TimeRemainingColumn()
    bar = Progress(*columns, console=console, refresh_per_second=4)
    task_id = bar.add_task("", total=round_count)

    def update_progress(round_number: int, status_text: str) -> None:
        bar.update(task_id, completed=round_number, description=status_text)
        log_line_index = round_number * _LOG_LINE_COUNT // round_count
        previous_log_line_index = (round_number - 1) * _LOG_LINE_COUNT // round_count
        if not console.is_terminal and log_line_index > previous_log_line_index:
            print(
                f"[{'#' * log_line_index:.<{_LOG_LINE_COUNT}}] round {round_number}/{round_count}  {status_text}",
                flush=True,
            )

    with bar if console.is_terminal else nullcontext():
        yield update_progress
