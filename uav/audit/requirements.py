"""What the mission files must satisfy. Positions are in degrees on WGS84."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shapely.geometry.base import BaseGeometry


class Position(NamedTuple):
    latitude_deg: float
    longitude_deg: float


class Fence(NamedTuple):
    """A polygon, or with `radius_m` a circle around its only point."""

    inclusion: bool
    points: tuple[Position, ...]
    radius_m: float | None = None


class RallyPoint(NamedTuple):
    latitude_deg: float
    longitude_deg: float
    altitude_m: float  # above home


@dataclass(frozen=True)
class Camera:
    width_per_m: float  # the footprint across the track, for each metre of height
    length_per_m: float  # the footprint along the track
    min_interval_s: float


@dataclass(frozen=True)
class Aircraft:
    mass_kg: float
    blade_power_w: float
    induced_power_w: float
    tip_speed_mps: float
    induced_velocity_mps: float
    drag_kg_per_m: float
    payload_power_w: float  # the mean of camera, radio and computer
    climb_mps: float
    descent_mps: float
    acceleration_mps2: float  # horizontal
    jerk_mps3: float


@dataclass(frozen=True)
class UavRequirements:
    pad: Position
    area: BaseGeometry  # the ground to scan, as (longitude, latitude)
    scan_height_m: float  # above the terrain
    scan_speed_mps: float
    camera: Camera
    aircraft: Aircraft
    battery_capacity_wh: float | None
    reserve_fraction: float


@dataclass(frozen=True)
class Requirements:
    uavs: tuple[UavRequirements, ...]  # in the order of the indices in the file names
    separation_m: float
    min_height_m: float  # above the terrain
    max_height_m: float
    max_speed_mps: float
    max_item_count: int  # in one file, with home
    side_overlap: float = 0
    front_overlap: float = 0
    obstacles: tuple[BaseGeometry, ...] = ()  # holes and structures, as (longitude, latitude)
    fences: tuple[Fence, ...] = ()
    rally_points: tuple[RallyPoint, ...] = ()
    elevation_file: Path | None = None  # a GeoTIFF; None means flat ground
