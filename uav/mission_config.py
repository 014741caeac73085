"""Queries on the raw config values of a mission, before validation and before `ground.file` is read."""

from collections.abc import Mapping
from typing import Any

from uav.mission import MAX_UAVS, Ground


def has_site_file(values: Mapping[str, Any]) -> bool:
    """Return whether the mission takes its areas from `ground.file`."""
    ground = values.get("ground")
    return isinstance(ground, dict) and bool(ground.get("file"))


def count_uavs(values: Mapping[str, Any]) -> int:
    """Return the number of UAVs. With `ground.file`, `uavs` may also be a count, or null for one UAV per field."""
    uavs = values.get("uavs")
    if isinstance(uavs, list) and uavs:
        return len(uavs)
    if not has_site_file(values):
        raise ValueError("uavs: a list of UAVs with their areas is needed, or else ground.file")
    if uavs is None:
        from uav.geospatial.site_loading import load_fields  # loads shapely and pyproj

        return len(load_fields(Ground.model_validate(values["ground"])).outlines)
    if type(uavs) is not int or not 1 <= uavs <= MAX_UAVS:
        raise ValueError(f"uavs is {uavs!r}, but must be a list, null, or a number from 1 to {MAX_UAVS:,}")
    return uavs


def fill_model_size(values: Mapping[str, Any], model_mib: float) -> dict[str, Any]:
    """Return a copy of `values` with `model_mib` as `radio.model_mib`, if that is null."""
    radio = values.get("radio")
    if isinstance(radio, dict) and radio.get("model_mib", 0) is None:
        return {**values, "radio": {**radio, "model_mib": model_mib}}
    return dict(values)
