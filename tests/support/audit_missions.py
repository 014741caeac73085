"""A hand-built mission for the audit's tests, and a file writer that shares no code with the exporter."""

import json
from dataclasses import dataclass, field, replace

import numpy as np
import pyproj
import rasterio
import shapely

from uav.audit import Requirements, audit_files
from uav.audit.requirements import Aircraft, Camera, Fence, Position, RallyPoint, UavRequirements

CRS = "+proj=tmerc +lat_0=47 +lon_0=8 +datum=WGS84"
PROJECTION = pyproj.Proj(CRS)
AIRCRAFT = Aircraft(0.915, 61.3, 60.3, 70, 4.52, 0.0245, 0.5, 2.5, 1.5, 2.5, 1)
SCAN_HEIGHT_M = 30
TRACK_Y_M = (10, 30, 50)


def to_position(x_m, y_m):
    return Position(*PROJECTION(x_m, y_m, inverse=True)[::-1])


def to_degrees(geometry):
    return shapely.transform(geometry, lambda points_m: np.column_stack(PROJECTION(*points_m.T, inverse=True)))


def build_polygon_fence(polygon, inclusion):
    return Fence(inclusion, tuple(to_position(*point) for point in polygon.exterior.coords[:-1]))


def build_circle_fence(x_m, y_m, radius_m, inclusion):
    return Fence(inclusion, (to_position(x_m, y_m),), radius_m)


def build_waypoint(x_m, y_m, altitude_m, command=16, hover_s=0):
    return [3, command, hover_s, 2, 0, None, *to_position(x_m, y_m), altitude_m]


def build_speed_command(speed_mps):
    return [2, 178, 1, speed_mps, -1, 0, 0, 0, 0]


def build_trigger_command(distance_m):
    return [2, 206, distance_m, 0, 1, 0, 0, 0, 0]


def build_sortie(side, track_y_m=TRACK_Y_M, get_height_m=lambda x_m: SCAN_HEIGHT_M, track_x_m=(50, 150)):
    """Return the items, with home, that scan x = 50..150 m north (`side` 1) or south (-1) of a pad at y = ±10 m.

    With the defaults: 1 take-off, 2 speed, 3 transit, 4 speed, 5 descent, then camera on, track and camera off at
    6 to 8, 10 to 12 and 14 to 16, with turns at 9 and 13; 17 return, 18 landing.
    """
    pad_m = 0, 10 * side
    first_m = track_x_m[0], (track_y_m[0] + 10) * side
    items = [
        [0, 16, 0, 0, 0, 0, *to_position(*pad_m), 400],
        build_waypoint(*pad_m, 40, command=22),
        build_speed_command(10),
        build_waypoint(*first_m, get_height_m(first_m[0]) + 10),
        build_speed_command(5),
    ]
    for index, y_m in enumerate(track_y_m):
        points = [build_waypoint(x_m, (y_m + 10) * side, get_height_m(x_m)) for x_m in track_x_m[:: (-1) ** index]]
        items += [points[0], build_trigger_command(6), *points[1:], build_trigger_command(0)]
    return [*items, build_waypoint(*pad_m, 40), build_waypoint(*pad_m, 0, command=21)]


def build_requirements():
    """Return the requirements that `build_sortie` meets: footprints of 40 × 30 m, and tracks 20 m apart."""
    uavs = tuple(
        UavRequirements(
            pad=to_position(0, 10 * side),
            area=to_degrees(shapely.box(50, 10 * side, 150, 70 * side)),
            scan_height_m=SCAN_HEIGHT_M,
            scan_speed_mps=5,
            camera=Camera(4 / 3, 1, 1),
            aircraft=AIRCRAFT,
            battery_capacity_wh=77,
            reserve_fraction=0.2,
        )
        for side in (1, -1)
    )
    fences = (
        build_polygon_fence(shapely.box(-20, -100, 200, 100), inclusion=True),
        build_polygon_fence(shapely.box(160, 0, 170, 10), inclusion=False),
        build_circle_fence(75, 0, 110, inclusion=True),
        build_circle_fence(100, 80, 10, inclusion=False),
    )
    return Requirements(
        uavs=uavs,
        separation_m=5,
        min_height_m=20,
        max_height_m=110,
        max_speed_mps=12,
        max_item_count=500,
        side_overlap=0.5,
        front_overlap=0.8,
        obstacles=(to_degrees(shapely.box(90, -5, 110, 5)),),
        fences=fences,
        rally_points=(RallyPoint(*to_position(20, 0), 30),),
    )


@dataclass
class AuditMission:
    """Two UAVs with one sortie each, which pass the audit until a test changes the items or the requirements."""

    requirements: Requirements = field(default_factory=build_requirements)
    sorties: dict = field(
        default_factory=lambda: {"uav-0-sortie-01": build_sortie(1), "uav-1-sortie-01": build_sortie(-1)}
    )

    @property
    def items(self):
        """The items of the first sortie of UAV 0."""
        return self.sorties["uav-0-sortie-01"]

    def update_requirements(self, **changes):
        self.requirements = replace(self.requirements, **changes)

    def update_uav(self, **changes):
        first, *others = self.requirements.uavs
        self.update_requirements(uavs=(replace(first, **changes), *others))

    def build_files(self):
        """Return the contents of the mission files, by name."""
        fences = self.requirements.fences
        rally_points = self.requirements.rally_points
        fence_rows = []
        for fence in fences:
            inclusion_command, exclusion_command = (5003, 5004) if fence.radius_m else (5001, 5002)
            command = inclusion_command if fence.inclusion else exclusion_command
            param1 = fence.radius_m or len(fence.points)
            fence_rows += [[0, command, param1, 0, 0, 0, *point, 0] for point in fence.points]
        files = {}
        if fences:
            files["fence.txt"] = _format_table(fence_rows, first_index=1)
        if rally_points:
            files["rally.txt"] = _format_table([[3, 5100, 0, 0, 0, 0, *point] for point in rally_points], first_index=1)
        for stem, items in self.sorties.items():
            files[f"{stem}.plan"] = _format_plan(items, fences, rally_points)
            files[f"{stem}.waypoints"] = _format_table(items)
        return files

    def run_audit(self):
        return audit_files(self.build_files(), self.requirements)


def write_elevation_file(path, get_elevation_m, scale=1, unit=None, nodata=None):
    """Write synthetic terrain with 2 m pixels whose centres lie at even x and y from -100 to 300 m."""
    x_m, y_m = np.meshgrid(np.arange(-100, 301, 2.0), np.arange(300, -101, -2.0))
    transform = rasterio.Affine(2, 0, -101, 0, -2, 301)
    with rasterio.open(path, "w", "GTiff", *x_m.shape, 1, CRS, transform, "float32", nodata) as dataset:
        dataset.write(get_elevation_m(x_m, y_m), 1)
        dataset.scales = (scale,)
        dataset.units = (unit or "",)
    return path


def _format_table(items, first_index=0):
    rows = [
        "\t".join(str(value or 0) for value in (index, 0, *item, 1)) for index, item in enumerate(items, first_index)
    ]
    return "\n".join(["QGC WPL 110", *rows]).encode()


def _format_plan(items, fences, rally_points):
    home, *commands = items
    polygons = [{"inclusion": fence.inclusion, "polygon": fence.points} for fence in fences if not fence.radius_m]
    circles = [
        {"inclusion": fence.inclusion, "circle": {"center": fence.points[0], "radius": fence.radius_m}}
        for fence in fences
        if fence.radius_m
    ]
    entries = [{"frame": item[0], "command": item[1], "params": item[2:], "autoContinue": True} for item in commands]
    document = {
        "mission": {"plannedHomePosition": home[-3:], "items": entries},
        "geoFence": {"polygons": polygons, "circles": circles},
        "rallyPoints": {"points": rally_points},
    }
    return json.dumps(document).encode()
