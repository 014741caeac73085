"""The flight of a UAV under the accumulate schedule, and the count of the valid images that it captures."""

import math

import numpy as np

from uav.flying.legs import Legs, LegType
from uav.flying.scan_flight import build_scan_flight, list_sweep_points
from uav.flying.trajectory import TrajectoryBuilder
from uav.geometry.paths import Array, ArrayOrFloat
from uav.plan import InfeasibleError

IMAGE_TOLERANCE = 1e-6  # in images: so that rounding cannot lose one that falls on the very end of a track


def count_required_captures(valid_images: ArrayOrFloat, probability: ArrayOrFloat) -> Array:
    """Return the fewest images of which `valid_images` are valid, where ⌊n·p⌋ of the first n are."""
    return np.asarray(np.ceil(valid_images / probability - 1e-10))


def build_capture_flight(builder: TrajectoryBuilder, valid_images: int) -> Legs:
    """Return the flight from the pad and back, which scans to the end of the track that yields `valid_images`.

    A UAV that stores as many images as a sweep has completes that sweep, and so does every UAV on real ground.
    """
    uav = builder.uav
    route = builder.scan.route
    probability = float(uav.compute_probability(builder.speed_mps, builder.altitude_m))
    if probability == 0:
        raise InfeasibleError(f"UAV {uav.uav_index} captures no valid image, since its sensing probability (5) is 0")
    trigger_m = builder.speed_mps * float(uav.interval_s)
    required_m = (float(count_required_captures(valid_images, probability)) - IMAGE_TOLERANCE / 2) * trigger_m
    capture_m = np.where(route.capturing, route.lengths_m, 0)
    point_indices = list_sweep_points(builder, math.floor(required_m / capture_m.sum()) + 1)
    step_indices = np.minimum(point_indices[:-1], point_indices[1:])
    step_count = int(capture_m[step_indices].cumsum().searchsorted(required_m)) + 1
    sweep_images = uav.count_valid_images(uav.count_tracks(builder.altitude_m), builder.speed_mps, probability)
    if uav.mission.ground or valid_images >= sweep_images:
        step_count = max(step_count, len(route.capturing))

    point_indices = point_indices[: step_count + 1]
    return_flight = builder.build_flight_to_ground(point_indices[-1])
    return Legs.concatenate([build_scan_flight(builder, point_indices), return_flight, _build_descent(builder)])


def append_pad_stay(flight: Legs, duration_s: float) -> Legs:
    """Return `flight`, followed by `duration_s` on the pad if that is positive."""
    return Legs.concatenate([flight, Legs.from_position(flight.end_m[-1], duration_s, LegType.PAD)])


def _build_descent(builder: TrajectoryBuilder) -> Legs:
    """Return the landing of the paper's UAV, whose other flights end above the pad. With an autopilot it is empty."""
    ground_m = builder.scan.access.pad_m
    duration_s = float((builder.pad_m[2] - ground_m[2]) / builder.uav.descent_mps)
    return Legs.from_endpoints(builder.pad_m, ground_m, duration_s, LegType.MOVE)
