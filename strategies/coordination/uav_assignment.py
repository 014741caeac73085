"""Assignment of a deployment's real UAVs to the areas of a mission, within the limits that they report."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from strategies.errors import format_error
from strategies.protocol.node_capabilities import NodeCapabilities
from strategies.protocol.uav_capabilities import UavCapabilities, UavLimits
from uav.mission import Flight
from uav.mission_config import count_uavs, has_site_file

logger = logging.getLogger(__name__)

UavEntry = dict[str, Any]  # an element of a mission's `uavs`, before validation


def assign_nodes_to_mission(mission: Mapping[str, Any], nodes: Sequence[NodeCapabilities]) -> dict[str, Any]:
    """Return the mission config with one entry in `uavs` for each node, in the order of `nodes`.

    Each entry names its node, so the function is idempotent.

    Raises:
        ValueError: If the nodes do not match the mission's areas, or their limits contradict each other.
    """
    capabilities_by_name = {node.name: read_uav_capabilities(node) for node in nodes}
    entries = _assign_entries(mission, list(capabilities_by_name))
    uavs = [
        _apply_equipment(entries[name], capabilities) | {"node": name}
        for name, capabilities in capabilities_by_name.items()
    ]
    return {**mission, "uavs": uavs, "flight": _intersect_flight_limits(mission.get("flight"), capabilities_by_name)}


def read_uav_capabilities(node: NodeCapabilities) -> UavCapabilities:
    """Validate the [uav] table that `node` reported. Raise ValueError if it is missing or invalid."""
    if node.uav is None:
        raise ValueError(f"node {node.name} cannot fly a mission, since it has no [uav] table in a device.toml")
    try:
        return UavCapabilities.model_validate(node.uav)
    except ValidationError as error:
        raise ValueError(f"the device.toml of node {node.name}: {format_error(error, 'uav')}") from error


def _assign_entries(mission: Mapping[str, Any], node_names: list[str]) -> dict[str, UavEntry]:
    """Give each node the entry of `uavs` that names it, or else the next entry that names no node."""
    entries = _read_entries(mission)
    named_entries = _index_entries_by_node(entries)
    free_entries = [entry for entry in entries if entry.get("node") is None]
    unassigned_names = [name for name in node_names if name not in named_entries]

    if has_site_file(mission) and not any(entry.get("outline") for entry in entries):
        # The site's fields are divided among any number of UAVs.
        free_entries += [{} for _ in unassigned_names]
    elif len(free_entries) < len(unassigned_names):
        message = f"uavs has no unassigned area for node {unassigned_names[len(free_entries)]}"
        absent_names = [name for name in named_entries if name not in node_names]
        if absent_names:
            message += f", and names {', '.join(absent_names)}, which the fleet does not have"
        raise ValueError(
            f"{message}. List an area for each node, or give ground.file, whose fields are shared among all"
        )
    elif unassigned_names and len(free_entries) > len(unassigned_names):
        raise ValueError(
            f"uavs lists {len(entries)} areas, and the fleet has only {', '.join(node_names)}. Specify which area each "
            f"node flies, as with +mission.uavs.{entries.index(free_entries[0])}.node={unassigned_names[0]}"
        )
    elif len(entries) > len(node_names):
        logger.warning("%d of the mission's %d areas have no UAV.", len(entries) - len(node_names), len(entries))
    return named_entries | dict(zip(unassigned_names, free_entries, strict=False))


def _read_entries(mission: Mapping[str, Any]) -> list[UavEntry]:
    """Return the entries of `uavs`. There are none if it is a count."""
    if not has_site_file(mission):
        count_uavs(mission)  # raises a ValueError that names what is missing
    uavs = mission.get("uavs")
    if not isinstance(uavs, list):
        return []
    entries = [entry or {} for entry in uavs]
    if not all(isinstance(entry, dict) for entry in entries):
        raise ValueError("each entry of uavs must be a map of keys and values")
    return entries


def _index_entries_by_node(entries: list[UavEntry]) -> dict[str, UavEntry]:
    named_entries: dict[str, UavEntry] = {}
    for entry in entries:
        if entry.get("node") is None:
            continue
        name = str(entry["node"])
        if name in named_entries:
            raise ValueError(f"two entries of uavs name the node {name}")
        named_entries[name] = entry
    return named_entries


def _apply_equipment(entry: UavEntry, capabilities: UavCapabilities) -> UavEntry:
    """Return `entry` with the equipment parameters that its UAV reports, which override the mission's."""
    merged_entry = dict(entry)
    for section, reported_values in capabilities.model_dump(exclude={"limits"}).items():
        if not reported_values:
            continue
        mission_values = entry.get(section) or {}
        if not isinstance(mission_values, dict):
            raise ValueError(f"the {section} in an entry of uavs must be a map of keys and values")
        merged_entry[section] = mission_values | reported_values
    return merged_entry


def _intersect_flight_limits(flight_config: Any, capabilities_by_name: Mapping[str, UavCapabilities]) -> dict[str, Any]:
    """Return `flight_config` with the tightest altitude and speed limits, since the planners apply one set to all."""
    try:
        limits_by_source: dict[str, Flight | UavLimits] = {"the mission": Flight.model_validate(flight_config)}
    except ValidationError as error:
        raise ValueError(format_error(error, "flight")) from error
    for name, capabilities in capabilities_by_name.items():
        limits_by_source[f"node {name}"] = capabilities.limits

    flight = dict(flight_config)
    for quantity in ("altitude_m", "speed_mps"):
        minima = _collect_limits(limits_by_source, f"min_{quantity}")
        maxima = _collect_limits(limits_by_source, f"max_{quantity}")
        min_source = max(minima, key=minima.__getitem__)
        max_source = min(maxima, key=maxima.__getitem__)
        if minima[min_source] > maxima[max_source]:
            raise ValueError(
                f"min_{quantity} of {min_source} is {minima[min_source]:g}, above the max_{quantity} of {max_source}, "
                f"{maxima[max_source]:g}; all UAVs of a mission fly within the same limits"
            )
        flight[f"min_{quantity}"] = minima[min_source]
        flight[f"max_{quantity}"] = maxima[max_source]
    return flight


def _collect_limits(limits_by_source: Mapping[str, Flight | UavLimits], field_name: str) -> dict[str, float]:
    """Return the limit `field_name` of each source that sets it."""
    values = {source: getattr(limits, field_name) for source, limits in limits_by_source.items()}
    return {source: value for source, value in values.items() if value}
