"""Parses a sweep's command line, and expands it to the overrides of each job."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Self

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from server_app.config.overrides import parse_path_override, split_arguments
from strategies.errors import BadInputError, convert_input_errors

MAX_JOB_COUNT = 10_000


@dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """The parsed command line of a sweep."""

    command: str
    config_name: str
    config_directory: Path | None
    sweep_directory: Path | None  # a literal `out`; any other `out` names each job's directory and is in `overrides`
    overrides: list[Override]
    hydra_overrides: list[str]
    search_settings: dict[str, str]  # the `search.*` overrides, without that prefix

    @classmethod
    def from_arguments(cls, command: str, arguments: Sequence[str]) -> Self:
        """Parse the arguments that follow `command`. Raise BadInputError if any is invalid for a sweep."""
        lines, flags = split_arguments(arguments)
        options = _parse_flags(flags, default_config_name=command)
        with convert_input_errors():
            parsed_overrides = OverridesParser.create().parse_overrides(lines)
        sweep_directory = None
        overrides = []
        hydra_overrides = []
        search_settings = {}
        for line, override in zip(lines, parsed_overrides, strict=True):
            key = override.key_or_group
            path_setting = parse_path_override(line)
            if key.startswith(("hydra.sweep", "hydra/sweeper")):
                raise BadInputError(f"{key}: a sweep's directory is set by out, and a search by search.minimise")
            if override.is_hydra_override():
                hydra_overrides.append(line)
            elif key.startswith("search."):
                search_settings[key.removeprefix("search.")] = line.partition("=")[2]
            elif key == "out" and path_setting:
                _, path = path_setting
                if not path:
                    raise BadInputError("out: the path is empty")
                sweep_directory = Path(path).expanduser().resolve()
            else:
                overrides.append(override)
        return cls(
            command=command,
            config_name=options.config_name,
            config_directory=options.config_dir,
            sweep_directory=sweep_directory,
            overrides=overrides,
            hydra_overrides=hydra_overrides,
            search_settings=search_settings,
        )


def _parse_flags(flags: Sequence[str], default_config_name: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("--config-name", "-cn", default=default_config_name)
    parser.add_argument("--config-dir", "-cd", type=Path)
    options, unknown_flags = parser.parse_known_args(flags)
    if unknown_flags:
        raise BadInputError(f"{unknown_flags[0]} is neither KEY=VALUE nor a flag of a sweep")
    if options.config_dir and not options.config_dir.is_dir():
        raise BadInputError(f"--config-dir: the directory {options.config_dir} does not exist")
    return options


def expand_grid(overrides: Sequence[Override]) -> list[list[str]]:
    """Return the override lines of each job in the Cartesian product. The last key varies fastest, as in Hydra."""
    lines_by_key = {override.get_key_element(): _expand_override(override) for override in overrides}
    job_count = prod(map(len, lines_by_key.values()))
    if not 1 <= job_count <= MAX_JOB_COUNT:
        raise BadInputError(f"this sweep has {job_count:,} jobs, and a sweep takes 1 to {MAX_JOB_COUNT:,}")
    return [list(lines) for lines in product(*lines_by_key.values())]


def _expand_override(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise BadInputError(f"{override.input_line}: an interval needs a search, such as search.maximise=accuracy")
    return [f"{override.get_key_element()}={value}" for value in list_sweep_values(override)]


def list_sweep_values(override: Override) -> list[str]:
    """Return the values of a discrete sweep override. Raise BadInputError if there are over `MAX_JOB_COUNT`."""
    with convert_input_errors(override.key_or_group):
        values = list(islice(override.sweep_string_iterator(), MAX_JOB_COUNT + 1))
        if len(values) > MAX_JOB_COUNT:
            raise ValueError(
                f"the override has over {MAX_JOB_COUNT:,} values, and a sweep takes 1 to {MAX_JOB_COUNT:,} jobs"
            )
    return values
