"""The schema of a mission: its UAVs, their areas and the settings that they share.

The server is on the ground at (0, 0). The field names are a stored format: checkpoints and config files hold them.
"""

import math
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

MAX_DISTANCE_M = 100_000
MAX_ROUNDS = 100_000
MAX_UAVS = 1000
MAX_UAVS_ON_GROUND = 50

_ENERGY_MARGIN = 0.04  # a fraction of the usable battery energy
_TERRAIN_TOLERANCE = 0.035  # a fraction of the lowest altitude, so that a leg is up to 8% above its planned altitude
_MAX_TERRAIN_TOLERANCE_M = 1.5
_TERRAIN_HEADROOM = 2.5  # in terrain tolerances: how far a leg can be above its planned altitude
_OVERLAP_TOLERANCE_M = 1e-6


def _validate_not_tiny(value: float) -> float:
    if value < 1e-6:
        raise ValueError(f"{value} is too small; the minimum is 1e-6")
    return value


def _validate_ascending(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] > limits[1]:
        raise ValueError(f"the lower limit must come first, but {limits[0]:g} is above {limits[1]:g}")
    return limits


Positive = Annotated[float, Field(gt=0, le=1e15), AfterValidator(_validate_not_tiny)]
NonNegative = Annotated[float, Field(ge=0, le=1e15)]
Position = Annotated[float, Field(ge=-MAX_DISTANCE_M, le=MAX_DISTANCE_M)]
Length = Annotated[Positive, Field(le=MAX_DISTANCE_M)]
Decibels = Annotated[float, Field(ge=-100, le=300)]
Overlap = Annotated[float, Field(ge=0, le=0.95)]
LatitudeLongitude = tuple[Annotated[float, Field(ge=-90, le=90)], Annotated[float, Field(ge=-180, le=180)]]
Range = Annotated[tuple[NonNegative, NonNegative], AfterValidator(_validate_ascending)]
Schedule = Literal["sequential", "continuous", "accumulate"]
ImageCount = Annotated[int, Field(ge=1, le=10**9)]


class FrozenModel(BaseModel):
    """An immutable pydantic model that rejects unknown keys, infinities and NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class NullAsDefaultModel(FrozenModel):
    """A model in which a null value selects the field's default."""

    @model_validator(mode="before")
    @classmethod
    def _drop_null_values(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        return {key: value for key, value in values.items() if value is not None or key not in cls.model_fields}


class Camera(FrozenModel):
    """A camera that points straight down. "Across" and "along" are relative to the track."""

    pixels_across: int = Field(gt=0, le=10**6)
    pixels_along: int = Field(gt=0, le=10**6)
    diagonal_fov_deg: float = Field(ge=0.1, lt=180)
    interval_s: Positive  # between two images
    power_w: NonNegative
    exposure_s: NonNegative = 1 / 500  # assumed

    @property
    def pixel_per_m(self) -> float:
        """The ground distance that a pixel covers, in metres per metre of altitude: 2·tan(γ_d/2) / √(r_a² + r_b²)."""
        diagonal_px = math.hypot(self.pixels_across, self.pixels_along)
        return 2 * math.tan(math.radians(self.diagonal_fov_deg / 2)) / diagonal_px

    def compute_gsd_cm(self, altitude_m: float) -> float:
        """Return the ground sampling distance (GSD) in cm/px. It leaves out lens distortion and camera tilt."""
        return 100 * self.pixel_per_m * altitude_m


def validate_limit_order(limits: FrozenModel) -> None:
    """Raise ValueError if the minimum speed or altitude in `limits` is above the maximum. Either may be None."""
    for quantity in ("speed_mps", "altitude_m"):
        minimum = getattr(limits, f"min_{quantity}")
        maximum = getattr(limits, f"max_{quantity}")
        if minimum and maximum and minimum > maximum:
            raise ValueError(f"min_{quantity} is above max_{quantity}")


class Flight(NullAsDefaultModel):
    """The flight limits of (3), with the required separation and image overlap."""

    min_speed_mps: Positive  # while scanning
    max_speed_mps: Positive
    min_altitude_m: Length
    max_altitude_m: Length
    separation_m: Length = 5  # between any two UAVs' paths, and from holes, structures and fences; assumed
    side_overlap: Overlap = 0  # the minimum between the images of adjacent tracks, as a fraction of their width
    front_overlap: Overlap = 0  # the minimum between consecutive images, as a fraction of their length

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        validate_limit_order(self)
        return self


class Autopilot(NullAsDefaultModel):
    """The navigation limits. Each default is the lower of PX4's and ArduCopter's defaults."""

    max_speed_mps: Positive = 10  # ArduCopter's WP_SPD; in its simulator the default lean angle allows 10.1
    climb_mps: Positive = 2.5
    descent_mps: Positive = 1.5
    acceleration_mps2: Positive = 2.5  # horizontal
    jerk_mps3: Positive = 1


class Radio(FrozenModel):
    """The link between the server and the UAVs. The SNRs are at a distance of 1 m."""

    bandwidth_hz: Positive
    downlink_snr_db: Decibels
    uplink_snr_db: Decibels
    path_loss_exponent: float = Field(ge=1, le=10)
    model_mib: Positive
    receive_power_w: NonNegative
    transmit_power_w: NonNegative
    range_m: Positive | None = None
    wire_share: Positive = 1  # the size of a transfer as a fraction of `model_mib`; set by `plan_mission`

    @field_validator("model_mib", mode="before")
    @classmethod
    def _reject_null_size(cls, size: object) -> object:
        if size is None:
            raise ValueError("null means the size of the model of `fedsense run`; to plan without one, give a size")
        return size

    @property
    def transfer_bits(self) -> float:
        return self.model_mib * 2**23 * self.wire_share


class Compute(FrozenModel):
    """The onboard computer. A sample takes ξ/f seconds to train on, at a power of κ·f³ watts."""

    cpu_hz: Positive  # f
    cycles_per_sample: NonNegative  # ξ
    capacitance: NonNegative  # κ
    min_samples: int = Field(ge=0, le=10**9)


class Airframe(FrozenModel):
    """The energy budget of (11) and the constants of the propulsion model (10)."""

    energy_budget_j: Positive | None  # of the whole mission, over all batteries
    blade_power_w: Positive  # P₀
    induced_power_w: NonNegative  # Pᵢ
    tip_speed_mps: Positive  # U
    induced_velocity_mps: Positive  # v₀
    drag_kg_per_m: NonNegative  # X
    mass_kg: Positive = 2.04  # this and the two speeds are assumed
    climb_mps: Positive = 3
    descent_mps: Positive = 2


class Battery(FrozenModel):
    """A swappable battery. Without `capacity_wh`, one charge lasts the whole mission, as in the paper."""

    capacity_wh: Positive | None = None
    reserve_share: float = Field(default=0.2, ge=0, lt=1)  # assumed
    swap_s: Positive = Field(default=120, le=86_400)  # from landing to take-off; assumed

    @property
    def usable_j(self) -> float:
        return 3600 * (self.capacity_wh or math.inf) * (1 - self.reserve_share)

    @property
    def max_sortie_j(self) -> float:
        """The maximum planned energy of a sortie, so that the reserve holds despite the flight model's error."""
        return self.usable_j * (1 - _ENERGY_MARGIN)


class Coefficients(FrozenModel):
    """The coefficients of the confidence polynomial in (5), with speed in m/s and GSD in cm/px."""

    constant: float
    speed: float = 0
    gsd: float = 0
    speed_squared: float = 0
    speed_gsd: float = 0
    gsd_squared: float = 0


class Detection(FrozenModel):
    """The detection model of (5). No scan is planned outside the ranges in which the polynomial was fitted."""

    min_probability: float = Field(gt=0, le=1)
    coefficients: Coefficients
    speed_range_mps: Range | None = None
    gsd_range_cm: Range | None = None
    rms_error: NonNegative | None = None  # of the fit; not used in planning


class LocalData(FrozenModel):
    """The convergence constants that may differ between UAVs."""

    gradient_variance: NonNegative  # σ²
    heterogeneity: NonNegative  # Λ²


class LearningCurve(FrozenModel):
    """A fit of a detector's validation mAP50, which `uav.problem.learning_curve` evaluates. Counts are the fleet's."""

    max_map50: float = Field(gt=0, le=1)
    half_score_images: Positive  # the effective image count at which the score is half of `max_map50`
    exponent: Positive
    images_per_distinct_image: Positive  # the effective images that one distinct image can yield at most
    images_per_round: Positive  # the effective images that one round can yield at most
    rms_error: NonNegative  # of leave-one-out predictions; not used in planning
    # The curve is valid for this fleet size, and within these ranges.
    uav_count: int = Field(ge=1, le=MAX_UAVS)
    trained_images_range: Range
    distinct_images_range: Range
    rounds_range: Range


class Convergence(LocalData):
    """The constants of the convergence bound, (14) to (17), and the measured target that may replace it."""

    smoothness: Positive  # L
    strong_convexity: Positive  # μ
    learning_rate: Positive  # η
    initial_gap: Positive  # λ
    target_gap: Positive  # ε
    measured: bool = False  # whether the constants were measured; if not, plans keep to a `TrainingFloor`
    target_map50: float | None = Field(default=None, gt=0, lt=1)  # on `learning_curve`
    learning_curve: LearningCurve | None = None

    @model_validator(mode="after")
    def _require_learning_curve(self) -> Self:
        if self.target_map50 and not self.learning_curve:
            raise ValueError("target_map50 needs a learning_curve, which `fedsense profile runs=DIRECTORY` fits")
        return self

    @model_validator(mode="after")
    def _validate_theorem_assumptions(self) -> Self:
        limit = 1 / (4 * self.smoothness)
        if self.learning_rate >= limit:
            raise ValueError(f"learning_rate is {self.learning_rate:g}, but must be below 1/(4·smoothness) = {limit:g}")
        if self.strong_convexity > self.smoothness:
            raise ValueError("strong_convexity is above smoothness, which no loss allows")
        return self


class TrainingFloor(FrozenModel):
    """The minimum number of images that a plan trains on, over all rounds and UAVs."""

    image_count: int = Field(default=0, ge=0)  # without dropouts
    expected_image_count: float = Field(default=0, ge=0)  # with dropouts


class Accumulation(FrozenModel):
    """The amounts of the accumulate schedule. The planner chooses each one that is None."""

    rounds: int | None = Field(default=None, ge=1, le=MAX_ROUNDS)
    trained_images: ImageCount | None = None  # over all rounds and UAVs
    stored_images: ImageCount | None = None  # by each UAV


class Fence(FrozenModel):
    """A geofence as its source file gives it: a polygon, or a circle around its only point."""

    inclusion: bool
    points_deg: tuple[LatitudeLongitude, ...] = Field(min_length=1)  # a polygon's first vertex is not repeated
    radius_m: Length | None = None


class RallyPoint(FrozenModel):
    latitude_deg: float = Field(ge=-90, le=90)
    longitude_deg: float = Field(ge=-180, le=180)
    altitude_m: float  # above home


class SourceSettings(FrozenModel):
    """The settings in `ground.file` that bind the plan. Of several selected fields, the strictest count."""

    min_altitude_m: NonNegative = 0  # above the terrain
    side_overlap: Overlap = 0
    front_overlap: Overlap = 0
    fences: tuple[Fence, ...] = ()
    rally_points: tuple[RallyPoint, ...] = ()


class Ground(NullAsDefaultModel):
    """The geographic site of the mission. x points east and y north."""

    file: Path | None = None  # a site file, whose fields replace the UAVs' rectangles
    select: list[int | str] | None = Field(default=None, min_length=1)
    server_latitude_deg: float | None = Field(default=None, ge=-90, le=90)
    server_longitude_deg: float | None = Field(default=None, ge=-180, le=180)
    server_elevation_m: float | None = Field(default=None, ge=-500, le=9000)
    elevation_file: Path | None = None  # a GeoTIFF of the terrain
    min_altitude_m: Length = 20  # above the terrain; assumed to clear trees and farm buildings
    max_mission_items: int = Field(default=500, ge=20, le=2**16 - 1)  # in one file, with home; PX4's default
    # These are read from `file`.
    no_fly_wkt: tuple[str, ...] = ()  # holes and structures in metres, without a margin
    source_settings: SourceSettings | None = None

    @model_validator(mode="after")
    def _validate_location(self) -> Self:
        missing_count = [self.server_latitude_deg, self.server_longitude_deg].count(None)
        if missing_count == 1 or (missing_count and not self.file):
            raise ValueError("server_latitude_deg and server_longitude_deg are both needed")
        if self.select and not self.file:
            raise ValueError("select is set, but file is not")
        return self


class Outline(FrozenModel):
    """The part of the fields that is assigned to one UAV."""

    wkt: str  # in metres
    direction_deg: float  # of the tracks, anticlockwise from x


class Uav(FrozenModel):
    """One UAV with its area and its equipment.

    (x_m, y_m) is the corner of a rectangular area that is nearest the server. The area extends away from the server,
    and tracks run along x. If `outline` is set, it is the area: `width_m` is then its width across the tracks, and
    `length_m` is the mean track length.
    """

    x_m: Position
    y_m: Position
    length_m: Length
    width_m: Length
    outline: Outline | None = None
    pad_m: tuple[Position, Position] | None = None  # east and north of the server, on real ground; None selects one
    node: str | None = Field(default=None, coerce_numbers_to_str=True)  # the node of a real fleet that flies it
    camera: Camera
    compute: Compute
    airframe: Airframe
    battery: Battery
    convergence: LocalData

    @property
    def far_corner_m(self) -> tuple[float, float]:
        extent_x_m = self.length_m if self.x_m >= 0 else -self.length_m
        extent_y_m = self.width_m if self.y_m >= 0 else -self.width_m
        return self.x_m + extent_x_m, self.y_m + extent_y_m


# The sections that a UAV inherits from the mission and may override.
_PER_UAV_SECTIONS: dict[str, type[FrozenModel]] = {
    "camera": Camera,
    "compute": Compute,
    "airframe": Airframe,
    "battery": Battery,
    "convergence": LocalData,
}


class _FleetValues(FrozenModel):
    """The settings of a mission other than `uavs`."""

    camera: Camera
    flight: Flight
    radio: Radio
    compute: Compute
    airframe: Airframe
    detection: Detection
    convergence: Convergence
    battery: Battery = Battery()
    autopilot: Autopilot = Autopilot()
    accumulation: Accumulation = Accumulation()
    ground: Ground | None = None
    schedule: Schedule | None = None  # None leaves it to the planner
    training_floor: TrainingFloor | None = None  # set from the sequential plan, and only during planning
    # [round][UAV]: the images that a sensing policy stores by each round. Set only during planning.
    requested_images: list[list[int]] | None = None

    @field_validator("ground", mode="before")
    @classmethod
    def _replace_blank_ground(cls, values: object) -> object:
        """Return None for a `ground` section in which every value is null."""
        null_values = dict.fromkeys(Ground.model_fields)
        if isinstance(values, dict) and null_values | values == null_values:
            return None
        return values


def validate_uav_count_on_ground(uav_count: int) -> None:
    if uav_count > MAX_UAVS_ON_GROUND:
        raise ValueError(f"the mission has {uav_count:,} UAVs; on real ground the limit is {MAX_UAVS_ON_GROUND}")


def _has_battery(uav: object) -> bool:
    """Return whether an entry of `uavs`, validated or not, has a battery capacity."""
    battery = uav.get("battery") if isinstance(uav, dict) else getattr(uav, "battery", None)
    return bool(battery.get("capacity_wh") if isinstance(battery, dict) else getattr(battery, "capacity_wh", None))


def _restrict_flight(fleet: _FleetValues, has_batteries: bool) -> Flight:
    """Return `fleet.flight` within the limits of the autopilot, of the ground and of the source file."""
    flight = fleet.flight
    ground = fleet.ground
    if ground is None and not has_batteries:
        return flight
    if flight.min_speed_mps > fleet.autopilot.max_speed_mps:
        raise ValueError(f"flight.min_speed_mps is above autopilot.max_speed_mps ({fleet.autopilot.max_speed_mps:g})")
    limits = {"max_speed_mps": min(flight.max_speed_mps, fleet.autopilot.max_speed_mps)}
    if ground:
        source = ground.source_settings or SourceSettings()
        floors_m = {
            "ground.min_altitude_m": ground.min_altitude_m,
            "the altitude in ground.file": source.min_altitude_m,
        }
        for name, floor_m in floors_m.items():
            if floor_m > flight.max_altitude_m:
                raise ValueError(f"{name} ({floor_m:g} m) is above flight.max_altitude_m ({flight.max_altitude_m:g} m)")
        limits["min_altitude_m"] = max(flight.min_altitude_m, *floors_m.values())
        limits["side_overlap"] = max(flight.side_overlap, source.side_overlap)
        limits["front_overlap"] = max(flight.front_overlap, source.front_overlap)
    return flight.model_copy(update=limits)


def _merge_uav_sections(uav: Any, shared_sections: dict[str, dict[str, Any]]) -> Any:
    """Return an unvalidated entry of `uavs` with the keys that it omits taken from `shared_sections`."""
    if not isinstance(uav, dict):
        return uav
    merged = dict(uav)
    for name, shared_values in shared_sections.items():
        overrides = uav.get(name) or {}
        if isinstance(overrides, dict):
            merged[name] = shared_values | overrides
    return merged


def _rectangles_overlap(first: list[list[float]], second: list[list[float]]) -> bool:
    """Return whether two rectangles [axis, (min, max)] have a common interior."""
    return all(
        min(first[axis][1], second[axis][1]) - max(first[axis][0], second[axis][0]) > _OVERLAP_TOLERANCE_M
        for axis in (0, 1)
    )


class Mission(_FleetValues):
    """A validated mission. Each entry of `uavs` inherits the equipment and data settings that it does not override."""

    uavs: list[Uav] = Field(min_length=1, max_length=MAX_UAVS)

    @model_validator(mode="before")
    @classmethod
    def _inherit_fleet_values(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not isinstance(values.get("uavs"), list):
            return values
        # Validated first, so that an invalid shared value is reported once and not for every UAV.
        fleet = _FleetValues.model_validate({key: value for key, value in values.items() if key != "uavs"})
        shared_sections = {
            name: getattr(fleet, name).model_dump(include=set(schema.model_fields))
            for name, schema in _PER_UAV_SECTIONS.items()
        }
        uavs = [_merge_uav_sections(uav, shared_sections) for uav in values["uavs"]]
        has_batteries = any(map(_has_battery, uavs))
        return values | {"uavs": uavs, "flight": _restrict_flight(fleet, has_batteries)}

    @property
    def has_batteries(self) -> bool:
        return any(uav.battery.capacity_wh for uav in self.uavs)

    @property
    def has_climbs(self) -> bool:
        """Whether take-off, acceleration, turns and landing are modelled. The paper's UAVs start at altitude."""
        return self.ground is not None or self.has_batteries

    def get_autopilot(self, uav: Uav) -> Autopilot | None:
        """Return the limits within which `uav` flies, or None in the paper's model, which changes speed at once."""
        if not self.has_climbs:
            return None
        climb_mps = min(self.autopilot.climb_mps, uav.airframe.climb_mps)
        descent_mps = min(self.autopilot.descent_mps, uav.airframe.descent_mps)
        return self.autopilot.model_copy(update={"climb_mps": climb_mps, "descent_mps": descent_mps})

    def compute_min_overshoot_m(self, camera: Camera) -> float:
        """Return the distance beyond the end of a track that `camera` sees at any altitude that is allowed."""
        return self.compute_altitude_range_m(camera)[0] * camera.pixel_per_m * camera.pixels_along / 2

    @property
    def terrain_tolerance_m(self) -> float:
        """The largest vertical distance between a leg and the terrain: see `uav.geometry.paths.Surface`."""
        if not (self.ground and self.ground.elevation_file):
            return 0
        return min(_TERRAIN_TOLERANCE * self.flight.min_altitude_m, _MAX_TERRAIN_TOLERANCE_M)

    @property
    def max_planned_altitude_m(self) -> float:
        """The highest altitude from which a leg that follows the terrain stays within `flight.max_altitude_m`."""
        return self.flight.max_altitude_m - _TERRAIN_HEADROOM * self.terrain_tolerance_m

    @property
    def scan_speed_range_mps(self) -> tuple[float, float]:
        """The minimum and maximum scan speed that (3) and `detection.speed_range_mps` allow."""
        fitted_min_mps, fitted_max_mps = self.detection.speed_range_mps or (0, math.inf)
        return max(fitted_min_mps, self.flight.min_speed_mps), min(fitted_max_mps, self.flight.max_speed_mps)

    def compute_altitude_range_m(self, camera: Camera) -> tuple[float, float]:
        """Return the minimum and maximum scan altitude that (3) and `detection.gsd_range_cm` allow with `camera`."""
        gsd_range_cm = self.detection.gsd_range_cm or (0, math.inf)
        fitted_min_m, fitted_max_m = (gsd_cm / camera.compute_gsd_cm(1) for gsd_cm in gsd_range_cm)
        return max(fitted_min_m, self.flight.min_altitude_m), min(fitted_max_m, self.max_planned_altitude_m)

    @model_validator(mode="after")
    def _validate_flight_ranges(self) -> Self:
        if self.max_planned_altitude_m < self.flight.min_altitude_m:
            required_m = math.ceil(self.flight.min_altitude_m + _TERRAIN_HEADROOM * self.terrain_tolerance_m)
            raise ValueError(
                f"to follow the terrain at {self.flight.min_altitude_m:g} m, flight.max_altitude_m must be at least "
                f"{required_m}"
            )
        min_speed_mps, max_speed_mps = self.scan_speed_range_mps
        if min_speed_mps > max_speed_mps:
            raise ValueError("detection.speed_range_mps lies outside the speeds that flight allows")
        for index, uav in enumerate(self.uavs):
            min_altitude_m, max_altitude_m = self.compute_altitude_range_m(uav.camera)
            if min_altitude_m > max_altitude_m:
                raise ValueError(f"uavs.{index} has a GSD in detection.gsd_range_cm at no altitude that flight allows")
        return self

    @model_validator(mode="after")
    def _validate_uav_count(self) -> Self:
        if self.ground:
            validate_uav_count_on_ground(len(self.uavs))
        return self

    @model_validator(mode="after")
    def _validate_areas(self) -> Self:
        if all(uav.outline for uav in self.uavs):
            return self
        if self.ground and self.ground.file:
            raise ValueError("ground.file has not been read; uav.planning.load_mission does that")
        rectangles = [
            [sorted(limits) for limits in zip((uav.x_m, uav.y_m), uav.far_corner_m, strict=True)] for uav in self.uavs
        ]
        for first, second in combinations(range(len(rectangles)), 2):
            if _rectangles_overlap(rectangles[first], rectangles[second]):
                raise ValueError(f"the areas of uavs.{first} and uavs.{second} overlap")
        return self
