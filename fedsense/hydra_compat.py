"""Every use of Hydra's private API, and every patch that Hydra or its launchers need, each with its reason.

pyproject.toml pins Hydra's minor version because of this module.
"""

import argparse
from collections.abc import Sequence
from importlib import import_module, metadata
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import IConfigRepository
from hydra._internal.defaults_list import Overrides
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig


def create_config_loader(config_directory: Path | None) -> ConfigLoader:
    """Return a loader for the `conf` package and `config_directory`, like Hydra's command line with `--config-dir`.

    The public `initialize_*` functions take a single source, and `hydra.searchpath` cannot supply the primary config.
    """
    search_path = create_config_search_path("pkg://conf")
    if config_directory:
        search_path.prepend("command-line", f"file://{config_directory.resolve()}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


class ValueOverrideParser:
    """Distinguishes overrides that set a value from those that select an option of a config group.

    The public `ConfigLoader.get_group_options` does not see the groups that `hydra.searchpath` adds.
    """

    def __init__(self, loader: ConfigLoader, config_name: str, hydra_overrides: list[str]) -> None:
        assert isinstance(loader, ConfigLoaderImpl)
        self._repository: IConfigRepository
        _, self._repository = loader._parse_overrides_and_create_caching_repo(config_name, hydra_overrides)

    def parse_override(self, line: str) -> list[Override]:
        """Return the parsed override in a list, which is empty if `line` selects an option."""
        return Overrides(self._repository, OverridesParser.create().parse_overrides([line])).config_overrides


def apply_value_overrides(config: DictConfig, overrides: Sequence[Override]) -> None:
    """Apply `overrides` to a composed config in place, with Hydra's rules for `+`, `++` and `~`.

    The public alternative is to compose every job from its files, which takes over 0.1 s for each of up to 10,000 jobs.
    """
    ConfigLoaderImpl._apply_overrides_to_config(list(overrides), config)


def patch_hydra_command_line() -> None:
    """Prepare this process for `hydra.main` with `hydra.mode=RUN`."""
    # Hydra 1.3 passes a help object that is not a string, which argparse rejects from Python 3.14 on.
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    # Hydra composes the config a second time only to read hydra.mode, which adds 0.1 s to every command.
    Hydra.get_mode = lambda *_, **__: RunMode.RUN  # type: ignore[method-assign]


def patch_submitit_pickling(launcher_target: str) -> None:
    """Make submitit use joblib's copy of cloudpickle, if `launcher_target` is submitit's and cloudpickle is below 3.

    Hydra's Ray launcher pins cloudpickle to a version that fails on Python 3.14, and submitit has no setting for its
    pickler. Every joblib that is installable with that version has a newer copy.
    """
    if "submitit" in launcher_target and metadata.version("cloudpickle") < "3":
        vars(import_module("submitit.core.utils"))["cloudpickle"] = import_module("joblib.externals.cloudpickle")
