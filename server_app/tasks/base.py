"""The interface between the training loop and a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from markupsafe import Markup
from torch import nn

from learning.vector import Vector
from server_app.output.run_directory import RunDirectory
from server_app.output.summary import Summary
from strategies.base_strategy import BaseStrategy

RoundRecord = Mapping[str, float]  # a row of rounds.csv, without its empty cells

BYTES_COLUMNS = ("received_bytes", "sent_bytes")  # as seen by the devices


class Task(ABC):
    """The Strategy, evaluation, result columns and report of one type of run.

    The constructor validates all its input and writes nothing.
    """

    metric_name: ClassVar[str]  # the column of rounds.csv for the result of `evaluate_model`
    round_columns: ClassVar[tuple[str, ...]]  # of rounds.csv
    device_columns: tuple[str, ...]  # of devices.csv

    description: str  # one line that identifies the run
    model: nn.Module  # with the initial weights
    rounds: int  # the length of the run
    strategy: BaseStrategy[Any, Any]
    summary: Summary  # the loop updates those of its fields that are also in `round_columns`

    def get_initial_state(self) -> dict[str, Any]:
        """Return the JSON values that were fixed before round 1, which a resumed run must reuse and not recompute."""
        return {}

    def write_initial_files(self, directory: RunDirectory) -> None:  # noqa: B027
        """Write the task's files that describe its inputs. Called once, when the run starts or resumes."""

    def record_round(self, round_number: int) -> None:  # noqa: B027
        """Accumulate the results of the Strategy's latest round. Also called for each round that is replayed."""

    @abstractmethod
    def evaluate_model(self, global_weights: Vector) -> float:
        """Return the task's metric on the evaluation data."""

    @abstractmethod
    def get_device_rows(self) -> Iterable[Mapping[str, object]]:
        """Return the latest round's rows of devices.csv. Keys that are not in `device_columns` are ignored."""

    @abstractmethod
    def format_progress(self, latest_values: RoundRecord) -> str:
        """Return the text of the progress bar, given the latest value of each column that has had one."""

    def write_files(self, directory: RunDirectory, global_weights: Vector) -> None:  # noqa: B027
        """Write the task's result files. Called before the first round, at each checkpoint and at the end."""

    @abstractmethod
    def format_summary_fields(self) -> dict[str, str]:
        """Return the results so far as text, by label."""

    @abstractmethod
    def build_report_sections(self, directory: RunDirectory, global_weights: Vector) -> list[Markup]:
        """Return the task's sections of report.html. At least one round has finished."""
