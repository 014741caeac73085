"""Composes the configs of a sweep's jobs and of its launcher."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.utils import JobRuntime, setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from fedsense.hydra_compat import ValueOverrideParser, apply_value_overrides, create_config_loader
from fedsense.sweeping.request import SweepRequest
from server_app.config.composition import record_overridden_keys, resolve_config
from strategies.errors import CONFIG_ERRORS, BadInputError, convert_input_errors

_LAUNCHER_GROUP = "hydra/launcher"
_PLUGINS_BY_LAUNCHER = {"submitit_slurm": "submitit", "submitit_local": "submitit", "ray": "ray"}
_CACHE_SIZE = 256


class ConfigComposer:
    """Composes the configs of one sweep.

    Composing takes over 0.1 s, so jobs that select the same config group options share one composed config, and each
    applies its value overrides to a copy.
    """

    def __init__(self, request: SweepRequest) -> None:
        setup_globals()
        JobRuntime().set("name", f"fedsense-{request.command}")
        self._request = request
        self._loader = create_config_loader(request.config_directory)
        self._hydra_node = DictConfig({})  # of the most recently composed config
        self._compose_cached = lru_cache(_CACHE_SIZE)(self._compose_config)
        self._parse_value_cached = lru_cache(_CACHE_SIZE)(self._parse_value_override)
        launcher_names = [
            line.partition("=")[2] for line in request.hydra_overrides if line.startswith(f"{_LAUNCHER_GROUP}=")
        ]
        # Unless the command line selects the launcher, this stays empty until the first job is composed.
        self._hydra_overrides = request.hydra_overrides if launcher_names else []
        installed_names = self._loader.get_group_options(_LAUNCHER_GROUP)
        for name in launcher_names:
            if name in _PLUGINS_BY_LAUNCHER and name not in installed_names:
                package = f"hydra-{_PLUGINS_BY_LAUNCHER[name]}-launcher"
                raise BadInputError(f"{_LAUNCHER_GROUP}={name} needs its plugin: pip install {package}")

    def compose_job(self, overrides: Sequence[str], job_index: int) -> dict[str, Any]:
        """Return a job's resolved config. `job_index` is the value of `${hydra:job.num}`."""
        if not self._hydra_overrides:
            launcher_name = self._choose_launcher(overrides)
            self._hydra_overrides = [f"{_LAUNCHER_GROUP}={launcher_name}", *self._request.hydra_overrides]
        with convert_input_errors():
            group_overrides = [line for line in overrides if not self._parse_value_cached(line)]
            value_overrides = [override for line in overrides for override in self._parse_value_cached(line)]
            config = copy.deepcopy(self._compose_cached(*group_overrides))
            apply_value_overrides(config, value_overrides)
            if "hydra:" in str(config):  # a ${hydra:…} interpolation can depend on the job's index or overrides
                config = self._compose_config(*overrides, job_index=job_index)
        return resolve_config(record_overridden_keys(config, overrides))

    def resolve_launcher_config(self, directory: Path) -> dict[str, Any]:
        """Return `hydra.launcher` of the most recently composed job. The launcher writes its files to `directory`."""
        root = OmegaConf.create({"hydra": self._hydra_node})
        with read_write(root.hydra):
            root.hydra.sweep.dir = str(directory)
        with convert_input_errors("hydra.launcher"):
            return cast(dict[str, Any], OmegaConf.to_container(root.hydra.launcher, resolve=True))

    def _compose_config(self, *overrides: str, job_index: int = 0) -> DictConfig:
        lines = [*self._hydra_overrides, *overrides]
        config = self._loader.load_configuration(self._request.config_name, lines, RunMode.RUN)
        config.hydra.job.num = job_index
        self._hydra_node = config.hydra
        HydraConfig.instance().set_config(config)
        with open_dict(config):
            del config["hydra"]
        return config

    @cached_property
    def _value_parser(self) -> ValueOverrideParser:
        """Created on first use, so that `compose_job` converts its errors to BadInputError."""
        return ValueOverrideParser(self._loader, self._request.config_name, self._request.hydra_overrides)

    def _parse_value_override(self, line: str) -> list[Override]:
        return self._value_parser.parse_override(line)

    def _choose_launcher(self, overrides: Sequence[str]) -> str:
        """Return the launcher that a config file selects, with joblib replacing Hydra's default."""
        lines = [line for line in self._request.hydra_overrides if not line.lstrip("+").startswith("hydra.launcher")]
        with suppress(*CONFIG_ERRORS):  # `compose_job` reports these
            defaults = self._loader.compute_defaults_list(self._request.config_name, [*lines, *overrides], RunMode.RUN)
            name = defaults.overrides.known_choices[_LAUNCHER_GROUP]
            if name != "basic":
                return str(name)
        return "joblib"
