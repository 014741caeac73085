"""Simulates an ideal autopilot that flies an exported mission file. It uses neither pyproj nor the exporter."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uav.geometry.paths import Array

# WGS84
RADIUS_M = 6378137.0
ECCENTRICITY_SQUARED = 6.69437999014e-3

# MAV_CMD, MAV_FRAME and SPEED_TYPE
WAYPOINT = 16
LOITER_TIME = 19
LAND = 21
TAKEOFF = 22
CHANGE_SPEED = 178
TRIGGER_DISTANCE = 206
FRAME_ABOVE_HOME = 3
GROUND_SPEED = 1


def convert_to_local_m(latitude_deg: float, longitude_deg: float, home: tuple[float, ...]) -> Array:
    """Return (east, north) in the tangent plane of the ellipsoid at `home`. Distances are 4 mm short at 10 km."""

    def convert_to_ecef_m(latitude: float, longitude: float) -> Array:
        normal_m = RADIUS_M / np.sqrt(1 - ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
        equatorial = np.cos(latitude) * np.array([np.cos(longitude), np.sin(longitude)])
        return np.asarray(normal_m * np.append(equatorial, (1 - ECCENTRICITY_SQUARED) * np.sin(latitude)))

    latitude, longitude = np.radians(home[:2])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    north = np.append(-np.sin(latitude) * np.array([np.cos(longitude), np.sin(longitude)]), np.cos(latitude))
    offset_m = convert_to_ecef_m(*np.radians([latitude_deg, longitude_deg])) - convert_to_ecef_m(latitude, longitude)
    return np.array([offset_m @ east, offset_m @ north])


@dataclass(frozen=True)
class SimulatedFlight:
    """A flight with one leg for each item that moves or hovers, as in a Sortie."""

    home: tuple[float, ...]  # latitude, longitude, elevation
    points_m: Array  # [point, (east, north, altitude)], from (0, 0, 0)
    speed_mps: Array  # [leg]: the commanded ground speed, NaN before any is set
    hover_s: Array  # [leg]
    capturing: NDArray[np.bool_]  # [leg]
    images_m: Array  # [image, (east, north, altitude)]


def read_items(file: Path | str) -> tuple[tuple[float, ...], list[Any]]:
    """Return home, and (command, frame, seven parameters) for each item after it."""
    if Path(file).suffix == ".plan":
        mission = json.loads(Path(file).read_text())["mission"]
        items = [(item["command"], item["frame"], item["params"]) for item in mission["items"]]
        return tuple(mission["plannedHomePosition"]), items
    home, *items = [(int(row[3]), int(row[2]), row[4:11]) for row in np.loadtxt(file, skiprows=1).tolist()]
    return tuple(home[2][4:]), items


def simulate_mission_file(file: Path | str) -> SimulatedFlight:
    """Return the flight that a .plan or a .waypoints file commands."""
    home, items = read_items(file)
    points_m = [np.zeros(3)]
    legs = []
    images_m = []
    speed_mps = np.nan
    trigger_m = 0.0
    since_image_m = 0.0
    for command, frame, params in items:
        if command == CHANGE_SPEED and params[0] == GROUND_SPEED:
            speed_mps = params[1]
        elif command == TRIGGER_DISTANCE:
            trigger_m = params[0]
            since_image_m = 0
            triggers_immediately = params[2] == 1
            if triggers_immediately:
                images_m.append(points_m[-1])
        elif command in (WAYPOINT, LOITER_TIME, LAND, TAKEOFF) and frame == FRAME_ABOVE_HOME:
            start_m = points_m[-1]
            end_m = np.append(convert_to_local_m(params[4], params[5], home), params[6])
            if trigger_m:
                length_m = float(np.linalg.norm((end_m - start_m)[:2]))
                for distance_m in np.arange(trigger_m - since_image_m, length_m, trigger_m):
                    images_m.append(start_m + (end_m - start_m) * distance_m / length_m)
                    since_image_m -= trigger_m
                since_image_m += length_m
            points_m.append(end_m)
            hover_s = params[0] if command == LOITER_TIME else 0
            legs.append((speed_mps, hover_s, trigger_m > 0))
        else:
            raise ValueError(f"{file} has an unknown item: command {command} in frame {frame}")
    speeds_mps, hovers_s, capturing = map(np.array, zip(*legs, strict=True))
    return SimulatedFlight(home, np.array(points_m), speeds_mps, hovers_s, capturing, np.reshape(images_m, (-1, 3)))
