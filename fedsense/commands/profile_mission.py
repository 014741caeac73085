"""Selects the mission of a profile that has runs, and adds their learning curve to it."""

from collections.abc import Sequence
from typing import Any, cast

from omegaconf import OmegaConf

from fedsense.commands.profile_runs import AMOUNT_KEYS, RunSet, describe_differences
from fedsense.reproduction.planning.synthetic_missions import load_reference_values
from uav.mission import Accumulation, LearningCurve
from uav.mission_config import count_uavs, fill_model_size

_MISSION_PREFIX = "mission."
_UNSET_ACCUMULATION = Accumulation().model_dump()


def select_mission(run_set: RunSet, config_mission: dict[str, Any], overridden_keys: Sequence[str]) -> dict[str, Any]:
    """Return `config_mission` if the user named it. Otherwise return the runs' mission, with the user's overrides."""
    mission_keys = [key for key in overridden_keys if key.startswith(_MISSION_PREFIX)]
    default_mission = _copy_values(config_mission, load_reference_values(), mission_keys)
    # A primary config of the user's can select a mission without any override.
    if "mission" in overridden_keys or default_mission != _copy_values(config_mission, config_mission, mission_keys):
        return config_mission

    differences = describe_differences(run_set.results, (*AMOUNT_KEYS, *mission_keys), _MISSION_PREFIX)
    if differences:
        raise ValueError(f"the runs differ in {differences}; set these keys, or name a mission with mission=NAME")
    runs_mission = run_set.config["mission"] | {"accumulation": _UNSET_ACCUMULATION}
    runs_mission["convergence"] = runs_mission["convergence"] | {"target_map50": None, "learning_curve": None}
    runs_mission.pop("schedule", None)
    return _copy_values(config_mission, runs_mission, mission_keys)


def add_learning_curve(mission_values: dict[str, Any], run_set: RunSet, curve: LearningCurve) -> dict[str, Any]:
    """Return a copy of `mission_values` with `curve`, and with the runs' schedule unless it has one."""
    uav_count = count_uavs(mission_values)
    if uav_count != curve.uav_count:
        raise ValueError(f"the mission has {uav_count} UAVs, but the runs have {curve.uav_count}")
    # Null values are written for absent keys, so that an override needs no +.
    values = fill_model_size(mission_values, run_set.model_mib)
    convergence = dict(values.get("convergence") or {})
    convergence.setdefault("target_map50", None)
    return values | {
        "convergence": convergence | {"learning_curve": curve.model_dump(mode="json")},
        "accumulation": _UNSET_ACCUMULATION | (values.get("accumulation") or {}),
        "schedule": values.get("schedule") or run_set.schedule,
    }


def _copy_values(source: dict[str, Any], destination: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """Return the mission `destination` with the values that the mission `source` has at the dotted config `keys`."""
    source_config = OmegaConf.create({"mission": source})
    config = OmegaConf.create({"mission": destination})
    for key in keys:
        OmegaConf.update(config, key, OmegaConf.select(source_config, key), merge=False)
    return cast(dict[str, Any], OmegaConf.to_container(config.mission))
