"""Builds the manoeuvres of one UAV in still air as `Legs`, and computes their power and energy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uav.flying import dynamics
from uav.flying.legs import Legs, LegType
from uav.geometry.intervals import expand_ranges
from uav.geometry.paths import Array, Segments
from uav.geometry.scans import Scan
from uav.mission import Battery
from uav.physics.parameters import UavParameters
from uav.plan import Plan

_RAMP_NODES = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)  # Gauss-Legendre, as fractions of the peak speed


def compute_max_range_speed_mps(fleet: UavParameters) -> Array:
    """Return for each UAV the allowed speed with the least propulsion energy per metre."""
    speeds_mps = np.linspace(0, fleet.mission.flight.max_speed_mps, 301)[1:]
    grid_mps = speeds_mps.reshape(-1, *(1,) * np.ndim(fleet.uav_index))
    return np.asarray(speeds_mps[(grid_mps / fleet.compute_propulsion_w(grid_mps)).argmax(0)])


@dataclass(frozen=True, eq=False)
class TrajectoryBuilder:
    """The manoeuvres of one UAV that scans at `altitude_m` and `speed_mps`.

    From its pad the UAV climbs to `transit_altitude_m` and follows its corridor to the gate, which is the entry to its
    own sector. There it changes to `altitude_m`, and continues to a point of its route. It returns the same way.
    """

    uav: UavParameters  # a single UAV's row
    altitude_m: float
    speed_mps: float
    transit_altitude_m: float

    @cached_property
    def scan(self) -> Scan:
        return self.uav.areas.get_scan(int(self.uav.uav_index), int(self.uav.count_tracks(self.altitude_m)))

    @cached_property
    def transit_speed_mps(self) -> float:
        """The speed to and from the area, unless a transfer during that flight determines it."""
        return max(float(compute_max_range_speed_mps(self.uav)), self.speed_mps)

    @property
    def battery(self) -> Battery:
        return self.uav.mission.uavs[int(self.uav.uav_index)].battery

    @cached_property
    def above_pad_m(self) -> Array:
        """The position at which the take-off ends."""
        return self.get_position_m(self.scan.access.corridor_m[0], self.transit_altitude_m)

    @property
    def pad_m(self) -> Array:
        """The position at which the UAV rests. The paper's UAV never lands."""
        return self.scan.access.pad_m if self.scan.autopilot else self.above_pad_m

    @cached_property
    def take_off(self) -> Legs:
        autopilot = self.scan.autopilot
        height_m = self.above_pad_m[2] - self.pad_m[2]
        duration_s = dynamics.compute_takeoff_time_s(height_m, autopilot) if autopilot else 0
        return Legs.from_endpoints(self.pad_m, self.above_pad_m, duration_s, LegType.MOVE)

    @cached_property
    def landing(self) -> Legs:
        autopilot = self.scan.autopilot
        height_m = self.above_pad_m[2] - self.pad_m[2]
        duration_s = dynamics.compute_landing_time_s(height_m, autopilot) if autopilot else 0
        return Legs.from_endpoints(self.above_pad_m, self.pad_m, duration_s, LegType.MOVE)

    @cached_property
    def ground_to_gate(self) -> Legs:
        """The part of every flight out that does not depend on where it ends."""
        corridor = self.scan.get_transits(self.transit_speed_mps).pad_to_gate.raise_by(self.transit_altitude_m)
        altitude_change = self._build_legs(self._gate_column, self.transit_speed_mps, LegType.MOVE)
        return Legs.concatenate([self.take_off, corridor, altitude_change])

    @cached_property
    def gate_to_ground(self) -> Legs:
        """The part of every flight home that does not depend on where it starts."""
        corridor = self.scan.get_transits(self.transit_speed_mps).gate_to_pad.raise_by(self.transit_altitude_m)
        altitude_change = self._build_legs(self._gate_column.reverse(), self.transit_speed_mps, LegType.MOVE)
        return Legs.concatenate([altitude_change, corridor, self.landing])

    def get_position_m(self, point_m: Array, altitude_m: float) -> Array:
        """Return (x, y, z) for the (x, y) of `point_m`, at `altitude_m` above the surface."""
        return np.append(point_m, self.scan.access.surface.get_height_m(point_m) + altitude_m)

    def build_ground_wait(self, duration_s: float) -> Legs:
        return Legs.from_position(self.pad_m, duration_s, LegType.REST)

    def build_hover(self, position_m: Array, min_duration_s: float, leg_type: LegType) -> Legs:
        """Return a hover that lasts at least `min_duration_s`, and as much longer as the autopilot needs."""
        duration_s = min_duration_s
        if self.scan.autopilot and min_duration_s > 0:
            duration_s = dynamics.compute_hover_time_s(min_duration_s)
        return Legs.from_position(position_m, duration_s, leg_type)

    def build_outbound_flight(self, point_m: Array, speed_mps: float, leg_type: LegType) -> Legs:
        """Return the legs from above the pad to `point_m` in the area, at the altitude of the scan."""
        return self._build_legs(self._build_transit_segments(point_m), speed_mps, leg_type)

    def build_return_flight(self, point_m: Array, speed_mps: float, leg_type: LegType) -> Legs:
        """Return the reverse of `build_outbound_flight`."""
        return self._build_legs(self._build_transit_segments(point_m).reverse(), speed_mps, leg_type)

    def build_flight_from_ground(self, point_index: int) -> Legs:
        """Return the legs from the pad to a point of the route."""
        is_path = self.scan.access_segments.source_index == point_index
        approach = self.scan.get_transits(self.transit_speed_mps).gate_to_points.select_rows(is_path)
        return Legs.concatenate([self.ground_to_gate, approach.raise_by(self.altitude_m)])

    def build_flight_to_ground(self, point_index: int) -> Legs:
        """Return the legs from a point of the route to the pad."""
        is_path = self.scan.access_segments.source_index[::-1] == point_index
        departure = self.scan.get_transits(self.transit_speed_mps).points_to_gate.select_rows(is_path)
        return Legs.concatenate([departure.raise_by(self.altitude_m), self.gate_to_ground])

    def build_sweep(self, point_indices: Array) -> Legs:
        """Return the legs through the route's points at `point_indices`, in which consecutive indices differ by 1."""
        first_leg_index = self.scan.round_trip[1]
        step_index = self.get_round_trip_index(point_indices)
        _, leg_index = expand_ranges(first_leg_index[step_index], first_leg_index[step_index + 1])
        return self.round_trip.select_rows(leg_index)

    @cached_property
    def round_trip(self) -> Legs:
        """A sweep forwards and then backwards."""
        segments = self.scan.round_trip[0]
        leg_types = np.where(self.scan.route.capturing[segments.source_index], LegType.CAPTURE, LegType.TURN)
        return self._build_legs(segments.raise_by(self.altitude_m), self.speed_mps, leg_types)

    def get_round_trip_index(self, point_indices: Array) -> Array:
        """Return for each step between `point_indices` its index among the steps of a sweep forwards and backwards."""
        is_forward = point_indices[1:] > point_indices[:-1]
        return np.where(is_forward, point_indices[:-1], 2 * len(self.scan.route.capturing) - point_indices[:-1])

    def compute_leg_power_w(self, legs: Legs) -> Array:
        """Return the mean power of each leg: propulsion, plus the equipment that its type uses."""
        uav = self.uav
        radio = uav.mission.radio
        ramp_fraction = legs.ramp_fraction
        peak_mps = legs.ground_distance_m / legs.duration_s / (1 - ramp_fraction)
        propulsion_w = uav.compute_propulsion_w(peak_mps)
        if self.scan.autopilot:
            ramp_w = uav.compute_propulsion_w(_RAMP_NODES[:, None] * peak_mps).mean(0)
            propulsion_w += 2 * ramp_fraction * (ramp_w - propulsion_w)
        propulsion_w += uav.compute_climb_power_w((legs.end_m[:, 2] - legs.start_m[:, 2]) / legs.duration_s)
        equipment_w = np.zeros(len(LegType))
        equipment_w[[LegType.TURN, LegType.CAPTURE]] = uav.camera_power_w
        equipment_w[LegType.COMPUTE] = uav.compute_power_w
        equipment_w[LegType.BROADCAST] = radio.receive_power_w
        equipment_w[LegType.UPLOAD] = radio.transmit_power_w
        return np.asarray(np.where(legs.is_airborne, propulsion_w + equipment_w[legs.leg_type], 0))

    def compute_energy_j(self, legs: Legs) -> float:
        return float(self.compute_leg_power_w(legs) @ legs.duration_s)

    def _build_legs(self, segments: Segments, speed_mps: float, leg_type: LegType | Array) -> Legs:
        return Legs.from_segments(segments, speed_mps, leg_type, self.scan.autopilot)

    def _build_transit_segments(self, point_m: Array) -> Segments:
        access = self.scan.access
        corridor = access.corridor_segments.raise_by(self.transit_altitude_m)
        approach = access.follow_path_to(point_m).raise_by(self.altitude_m)
        return Segments.concatenate([corridor, self._gate_column, approach])

    @cached_property
    def _gate_column(self) -> Segments:
        """The vertical segment from the transit altitude to that of the scan, if they differ."""
        if self.transit_altitude_m == self.altitude_m or self.scan.autopilot is None:
            return Segments(np.empty((0, 3)), np.empty((0, 3)), np.empty(0, int))
        gate_m = self.scan.access.corridor_m[-1]
        transit_m = self.get_position_m(gate_m, self.transit_altitude_m)
        scan_m = self.get_position_m(gate_m, self.altitude_m)
        return Segments(transit_m[None], scan_m[None], np.zeros(1, int))


def create_trajectory_builders(fleet: UavParameters, plan: Plan) -> list[TrajectoryBuilder]:
    transit_altitudes_m = plan.transit_altitudes_m.tolist()
    return [
        TrajectoryBuilder(fleet[index], uav_plan.altitude_m, uav_plan.scan_speed_mps, transit_altitudes_m[index])
        for index, uav_plan in enumerate(plan.uavs)
    ]
