"""The requirements against which the audit checks a plan's mission files."""

import shapely

from uav.audit.requirements import Aircraft, Camera, Fence, Position, RallyPoint, Requirements, UavRequirements
from uav.geospatial.projection import Projection
from uav.mission import SourceSettings
from uav.physics.parameters import PHASES
from uav.schedules.base import Evaluation


def build_requirements(evaluation: Evaluation) -> Requirements:
    """Return the requirements of a plan on real ground. Each limit is the strictest of all its sources."""
    mission = evaluation.fleet.mission
    ground = mission.ground
    if ground is None or ground.server_latitude_deg is None or ground.server_longitude_deg is None:
        raise ValueError("the audit needs ground.server_latitude_deg and ground.server_longitude_deg")
    projection = Projection(ground.server_latitude_deg, ground.server_longitude_deg)
    flight = mission.flight
    source = ground.source_settings or SourceSettings()
    return Requirements(
        uavs=tuple(_build_uav_requirements(evaluation, index, projection) for index in range(len(mission.uavs))),
        separation_m=flight.separation_m,
        min_height_m=max(flight.min_altitude_m, ground.min_altitude_m, source.min_altitude_m),
        max_height_m=flight.max_altitude_m,
        max_speed_mps=min(flight.max_speed_mps, mission.autopilot.max_speed_mps),
        max_item_count=ground.max_mission_items,
        side_overlap=max(flight.side_overlap, source.side_overlap),
        front_overlap=max(flight.front_overlap, source.front_overlap),
        obstacles=tuple(shapely.transform(shapely.from_wkt(wkt), projection.to_degrees) for wkt in ground.no_fly_wkt),
        fences=tuple(
            Fence(fence.inclusion, tuple(Position(*point) for point in fence.points_deg), fence.radius_m)
            for fence in source.fences
        ),
        rally_points=tuple(RallyPoint(**point.model_dump()) for point in source.rally_points),
        elevation_file=ground.elevation_file,
    )


def _build_uav_requirements(evaluation: Evaluation, uav_index: int, projection: Projection) -> UavRequirements:
    mission = evaluation.fleet.mission
    areas = evaluation.fleet.areas
    uav = mission.uavs[uav_index]
    uav_plan = evaluation.plan.uavs[uav_index]
    [[pad_longitude_deg, pad_latitude_deg]] = projection.to_degrees(areas.pads_m[[uav_index]]).tolist()
    return UavRequirements(
        pad=Position(pad_latitude_deg, pad_longitude_deg),
        area=shapely.transform(areas.shapes[uav_index], projection.to_degrees),
        scan_height_m=uav_plan.altitude_m,
        scan_speed_mps=uav_plan.scan_speed_mps,
        camera=Camera(
            width_per_m=uav.camera.pixel_per_m * uav.camera.pixels_across,
            length_per_m=uav.camera.pixel_per_m * uav.camera.pixels_along,
            min_interval_s=uav.camera.interval_s,
        ),
        aircraft=Aircraft(
            mass_kg=uav.airframe.mass_kg,
            blade_power_w=uav.airframe.blade_power_w,
            induced_power_w=uav.airframe.induced_power_w,
            tip_speed_mps=uav.airframe.tip_speed_mps,
            induced_velocity_mps=uav.airframe.induced_velocity_mps,
            drag_kg_per_m=uav.airframe.drag_kg_per_m,
            payload_power_w=_compute_payload_power_w(evaluation, uav_index),
            climb_mps=min(uav.airframe.climb_mps, mission.autopilot.climb_mps),
            descent_mps=min(uav.airframe.descent_mps, mission.autopilot.descent_mps),
            acceleration_mps2=mission.autopilot.acceleration_mps2,
            jerk_mps3=mission.autopilot.jerk_mps3,
        ),
        battery_capacity_wh=uav.battery.capacity_wh,
        reserve_fraction=uav.battery.reserve_share,
    )


def _compute_payload_power_w(evaluation: Evaluation, uav_index: int) -> float:
    """Return the camera's power plus the mean power of the radio and the computer, whose use no mission file shows."""
    fleet = evaluation.fleet
    radio = fleet.mission.radio
    phase_s = dict(zip(PHASES, evaluation.phase_s[uav_index], strict=True))
    radio_j = radio.receive_power_w * phase_s["broadcast"] + radio.transmit_power_w * phase_s["upload"]
    compute_j = fleet.compute_power_w[uav_index] * phase_s["compute"]
    return float(fleet.camera_power_w[uav_index] + (radio_j + compute_j) / evaluation.round_time_s)
