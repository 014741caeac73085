"""Finds the runs and plans in directory trees."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from yaml import YAMLError

from fedsense.comparing.inputs import unify_input_paths
from fedsense.comparing.results import Result, read_result
from server_app.output.directory import CONFIG_FILE, JOB_FILE, PLAN_FILE, REPORT_FILE, ROUNDS_FILE, SUMMARY_FILE
from strategies.errors import BadInputError, format_error


def find_results(roots: Iterable[str | Path]) -> tuple[list[Result], dict[Path, str]]:
    """Return the distinct results under `roots`, and an error message for each result directory that is unreadable.

    Raises:
        BadInputError: A root is not a directory or has no result directory, or no result is readable.
    """
    results: dict[Path, Result] = {}
    read_errors: dict[Path, str] = {}
    for root in roots:
        for directory in _list_result_directories(root):
            if directory in results:
                continue
            try:
                if not any((directory / name).exists() for name in (SUMMARY_FILE, PLAN_FILE)):
                    raise ValueError("the directory contains no results; its job failed, or has not started")
                results[directory] = read_result(directory)
            except (ValueError, OSError, YAMLError) as error:
                read_errors[directory] = " ".join(format_error(error).split())
    if not results:
        messages = (f"{directory}: {message}" for directory, message in read_errors.items())
        raise BadInputError(next(messages, "at least one directory is required"))
    return _drop_derived_seeds(unify_input_paths(list(results.values()))), read_errors


def _list_result_directories(root: str | Path) -> list[Path]:
    root_path = Path(root).expanduser()
    if root == "" or not root_path.is_dir():
        raise BadInputError(f"the directory {str(root)!r} does not exist")
    directories = list(_walk_result_directories(root_path.resolve(), set()))
    if not directories:
        raise BadInputError(
            f"{root_path} contains no run or plan: no {CONFIG_FILE} with a {SUMMARY_FILE} or {PLAN_FILE} beside it"
        )
    return directories


def _walk_result_directories(directory: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the directories of runs, plans and unfinished jobs, depth first and in numeric order of their names."""
    if directory in visited:
        return
    visited.add(directory)
    try:
        entries = [entry for entry in directory.iterdir() if not entry.name.startswith(".")]
        subdirectories = [entry for entry in entries if entry.is_dir()]
    except OSError:
        yield directory  # the caller fails to read it too, and records the error
        return
    names = {entry.name for entry in entries}
    has_config_and_output = CONFIG_FILE in names and not names.isdisjoint((SUMMARY_FILE, PLAN_FILE, ROUNDS_FILE))
    has_run_output = SUMMARY_FILE in names and ROUNDS_FILE in names
    is_unfinished_job = JOB_FILE in names and REPORT_FILE not in names
    if has_config_and_output or has_run_output or is_unfinished_job:
        yield directory
    for subdirectory in sorted(subdirectories, key=lambda path: path.name.zfill(20)):
        yield from _walk_result_directories(subdirectory.resolve(), visited)


def _drop_derived_seeds(results: list[Result]) -> list[Result]:
    """Remove each `<component>.seed` setting that equals the run's seed in every run that has it."""
    independent_keys = {key for run in results for key, value in run.settings.items() if value != str(run.seed)}

    def drop_from(settings: dict[str, str]) -> dict[str, str]:
        return {key: value for key, value in settings.items() if key in independent_keys or not key.endswith(".seed")}

    return [replace(run, settings=drop_from(run.settings)) for run in results]
