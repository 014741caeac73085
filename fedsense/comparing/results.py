"""Reads the directory of a run or a plan, which may be unfinished."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from fedsense.comparing.quantities import MISSION_PLAN, SENSING_RUN, UAV_RUN, ResultType
from fedsense.comparing.settings import Settings, extract_settings
from server_app.inputs.record import Fingerprints, read_fingerprints
from server_app.output import summary as run_format
from server_app.output.directory import CONFIG_FILE, PLAN_FILE, ROUNDS_FILE, SUMMARY_FILE
from server_app.output.run_tables import TableFormatError, read_rows
from strategies.errors import BadInputError

Array = NDArray[np.float64]

_VERSIONED_LOADERS = ("learning.arrays.arrays", "learning.multiview.multiview")
_WARNINGS_BY_KEY = {"broken": "Constraints of the mission are violated", "synthetic": "The data are synthetic"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """A run or a plan, as read from its directory."""

    path: Path
    result_type: ResultType
    name: str
    seed: int
    settings: Settings
    status: str
    modified_s: float  # modification time of summary.json or plan.json
    final: dict[str, float]  # final values by column; for an unfinished run, the last recorded values
    rounds: dict[str, Array] = field(default_factory=dict)  # the columns of rounds.csv, with NaN for empty cells
    error: str = ""
    code_fingerprint: str = ""
    package_versions: dict[str, str] = field(default_factory=dict)
    evaluated_on: str = ""
    warnings: tuple[str, ...] = ()
    fingerprints: Fingerprints = field(default_factory=dict)
    preparation_version: int | None = None  # version of the rules that convert a table or array file to samples

    @property
    def has_terminated(self) -> bool:
        """Whether training completed or diverged, as opposed to running, interrupted or failed."""
        return self.status in ("completed", "diverged")

    def select_rounds_with(self, column: str) -> dict[str, Array]:
        """Return the columns of rounds.csv, restricted to the rows in which `column` has a value."""
        has_value = ~np.isnan(self.rounds[column])
        return {name: values[has_value] for name, values in self.rounds.items()}


def read_result(directory: Path) -> Result:
    """Read the run or the plan in `directory`.

    Raises:
        BadInputError: A file has a newer format, or rounds.csv cannot be parsed.
        ValueError, OSError, YAMLError: A file is missing or corrupt.
    """
    config = yaml.load((directory / CONFIG_FILE).read_bytes(), yaml.CSafeLoader)  # OmegaConf takes 30 times as long
    try:
        if (directory / SUMMARY_FILE).exists():
            return _read_run(directory, config)
        return _read_plan(directory, config)
    except KeyError as error:
        raise ValueError(f"the result files lack the key {error}") from error
    except (TypeError, AttributeError) as error:
        raise ValueError("the result files do not have the expected structure") from error


def _read_run(directory: Path, config: dict[str, Any]) -> Result:
    values = _read_versioned_json(directory / SUMMARY_FILE, run_format.FORMAT)
    summary = run_format.Summary.model_validate({"code": "unknown", "versions": {}} | values)
    result_type = UAV_RUN if "mission" in config else SENSING_RUN
    rounds = _read_rounds(directory / ROUNDS_FILE, summary)
    final = {}
    for quantity in result_type.quantities:
        column = rounds[quantity.column]
        recorded_values = column[~np.isnan(column)]
        if len(recorded_values):
            final[quantity.column] = float(recorded_values[-1])
    if summary.status == "completed":
        if len(rounds["round"]) != summary.rounds or len(final) < len(result_type.quantities):
            raise ValueError(
                f"{ROUNDS_FILE} does not contain the {summary.rounds} rounds and the score that {SUMMARY_FILE} counts"
            )
        # The summary takes precedence, because a spreadsheet may have rounded the numbers in rounds.csv.
        final |= {name: float(values[name]) for name in final if values.get(name) is not None}
    effective_values = {
        "engine": summary.engine,
        "validation": summary.evaluated_on == "validation",
        "sensors": values.get("sensors", "simulated"),
    }
    settings = extract_settings(config | effective_values)
    preparation_version = None
    if settings.get("data._target_") in _VERSIONED_LOADERS:
        preparation_version = values.get("preparation_version", 1)
    return Result(
        path=directory,
        result_type=result_type,
        name=str(config["name"]),
        seed=int(config["seed"]),
        settings=settings,
        status=summary.status,
        modified_s=(directory / SUMMARY_FILE).stat().st_mtime,
        final=final,
        rounds=rounds,
        error=summary.error or "",
        code_fingerprint=summary.code,
        package_versions=summary.versions,
        evaluated_on=summary.evaluated_on,
        warnings=_list_warnings(values),
        fingerprints=read_fingerprints(directory) or {},
        preparation_version=preparation_version,
    )


def _read_plan(directory: Path, config: dict[str, Any]) -> Result:
    from uav.planning import PLAN_FORMAT  # a lazy import, because it loads the planners

    plan = _read_versioned_json(directory / PLAN_FILE, PLAN_FORMAT)
    if "engine" in config:
        raise ValueError(f"the run has a {PLAN_FILE}, but no {SUMMARY_FILE}")
    plan["round"] = plan["rounds"]
    plan["energy_j"] = sum(uav["energy_j"] for uav in plan["uavs"])
    return Result(
        path=directory,
        result_type=MISSION_PLAN,
        name=str(config["name"]),
        seed=int(config["seed"]),
        settings=extract_settings(config),
        status="completed",
        modified_s=(directory / PLAN_FILE).stat().st_mtime,
        final={quantity.column: float(plan[quantity.column]) for quantity in MISSION_PLAN.quantities},
        warnings=_list_warnings(plan),
        fingerprints=read_fingerprints(directory) or {},
    )


def _read_versioned_json(file: Path, supported_format: int) -> dict[str, Any]:
    values: dict[str, Any] = json.loads(file.read_bytes())
    if values["format"] > supported_format:
        raise BadInputError(
            f"{file} is of format {values['format']}, and this fedsense reads format {supported_format}. "
            "Upgrade fedsense, or exclude that directory"
        )
    return values


def _read_rounds(file: Path, summary: run_format.Summary) -> dict[str, Array]:
    """Return the columns of rounds.csv, without a last row that an unfinished run was still writing."""
    parsed_rows = read_rows(file)
    try:
        header = next(parsed_rows)
        rows = list(parsed_rows if summary.status == "completed" else islice(parsed_rows, summary.rounds))
    except TableFormatError as error:
        raise BadInputError(f"{error}, or exclude that directory") from error
    summarised_count = len(rows)
    with suppress(TableFormatError):
        rows.extend(takewhile(lambda row: len(row) == len(header), parsed_rows))
    # Without a line break the last cell may be truncated, which matters unless no report shows its column.
    if len(rows) > summarised_count and header[-1] != "sent_bytes" and not file.read_bytes().endswith(b"\n"):
        rows.pop()
    if any(len(row) != len(header) for row in rows):
        raise ValueError(f"the rows of {ROUNDS_FILE} differ in length")
    cells = np.array([[float(cell or math.nan) for cell in row] for row in rows]).reshape(len(rows), len(header))
    if "round" in header:
        cells = cells[np.argsort(cells[:, header.index("round")])]  # a spreadsheet may have sorted the rows
    columns = dict(zip(header, cells.T, strict=True))
    if not np.array_equal(columns["round"], np.arange(len(rows)) + 1):
        raise ValueError(f"the round numbers in {ROUNDS_FILE} are not consecutive from 1")
    return columns


def _list_warnings(values: dict[str, Any]) -> tuple[str, ...]:
    return tuple(warning for key, warning in _WARNINGS_BY_KEY.items() if values.get(key))
