"""The format-independent result of parsing a site file, before its shapes are validated."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from uav.geometry.paths import Array
from uav.mission import Fence, RallyPoint

MAX_RINGS = 20_000  # a point counts as one
MAX_VERTICES = 500_000

Rings = list[Array]  # a polygon's boundary and then its holes, each [vertex, (longitude, latitude)]
AltitudeReference = Literal["home", "sea", "terrain"]


@dataclass(frozen=True)
class Position:
    latitude_deg: float
    longitude_deg: float
    elevation_m: float | None = None


@dataclass(frozen=True)
class SurveySettings:
    """The settings of a QGroundControl survey. The overlaps are fractions."""

    altitude_m: float | None = None
    reference: AltitudeReference = "home"
    side_overlap: float = 0
    front_overlap: float = 0


@dataclass
class Feature:
    """A GeoJSON feature, a KML placemark or an item of a plan."""

    location: str  # identifies the feature in messages
    name: str = ""
    polygons: list[Rings] = field(default_factory=list)
    points: list[Position] = field(default_factory=list)
    no_fly: bool = False
    implied_polygons: list[Rings] = field(default_factory=list)  # of closed lines and corridors, before count_ring
    elevations_m: list[float] = field(default_factory=list)  # of the ground at the vertices
    survey: SurveySettings = SurveySettings()


@dataclass
class ParsedFeatures:
    """The content of one site file, to which a reader appends."""

    features: list[Feature] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # a warning for each item that is ignored
    fences: list[Fence] = field(default_factory=list)
    rally_points: list[RallyPoint] = field(default_factory=list)
    terrain_samples: list[Position] = field(default_factory=list)  # under terrain-following waypoints
    _ring_count: int = 0
    _vertex_count: int = 0

    def add_feature(self, label: str, index: int, name: str = "") -> Feature:
        """Append and return an empty feature. Messages refer to it by `label`, `index` and `name`."""
        name = normalise_name(name)
        location = f"{label} {index}"
        if name:
            location += f" ({name!r:.60})"
        self.features.append(Feature(location, name))
        return self.features[-1]

    def count_ring(self, vertex_count: int) -> None:
        """Count a ring against the limits. Readers call this before converting it, to reject a large file early."""
        self._ring_count += 1
        self._vertex_count += vertex_count
        if self._ring_count > MAX_RINGS:
            raise ValueError(f"the file has more than {MAX_RINGS:,} shapes; save only the fields to fly")
        if self._vertex_count > MAX_VERTICES:
            raise ValueError(f"the file has more than {MAX_VERTICES:,} vertices; save only the fields to fly")


def normalise_name(name: str) -> str:
    """Return `name` with single spaces, in Unicode normal form C."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix the message of any ValueError with `location`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from error
