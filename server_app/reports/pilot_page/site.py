"""The geometry that the maps and profiles show, in metres east and north of the server."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from shapely import MultiPolygon, Polygon

from uav.export.exporter import extract_sorties
from uav.geometry.paths import Array, Sortie
from uav.geospatial.polygons import project_fence
from uav.geospatial.projection import Projection
from uav.mission import SourceSettings
from uav.planning import PlanningResult

if TYPE_CHECKING:  # rasterio is loaded only with an elevation file
    from uav.geospatial.terrain import Terrain


@dataclass(frozen=True)
class SiteGeometry:
    projection: Projection
    server_elevation_m: float | None
    terrain: "Terrain | None"
    areas: list[Polygon | MultiPolygon]  # by UAV
    obstacles: list[Polygon]  # holes and structures
    source_settings: SourceSettings
    sorties_by_uav: list[list[Sortie]]  # empty if no files were exported

    @classmethod
    def from_plan(cls, planning_result: PlanningResult, *, has_files: bool) -> "SiteGeometry":
        ground = planning_result.mission.ground
        assert ground
        assert ground.server_latitude_deg is not None
        assert ground.server_longitude_deg is not None
        areas = planning_result.evaluation.fleet.areas
        terrain = areas.terrain
        sorties_by_uav: list[list[Sortie]] = []
        if has_files:
            sorties_by_uav = [[] for _ in planning_result.mission.uavs]
            for sortie in extract_sorties(planning_result.evaluation):
                sorties_by_uav[sortie.uav].append(sortie)
        return cls(
            projection=Projection(ground.server_latitude_deg, ground.server_longitude_deg),
            server_elevation_m=terrain.server_elevation_m if terrain else ground.server_elevation_m,
            terrain=terrain,
            areas=areas.shapes,
            obstacles=areas.no_fly_zones,
            source_settings=ground.source_settings or SourceSettings(),
            sorties_by_uav=sorties_by_uav,
        )

    @cached_property
    def pads_m(self) -> Array:
        """[UAV, (x, y, height above the ground at the server)]"""
        return np.reshape([sorties[0].points_m[0] for sorties in self.sorties_by_uav], (-1, 3))

    @cached_property
    def rally_points_m(self) -> Array:
        points_deg = [(point.longitude_deg, point.latitude_deg) for point in self.source_settings.rally_points]
        return self.projection.to_metres(np.reshape(points_deg, (-1, 2)))

    def project_fences(self, *, inclusion: bool) -> list[Polygon]:
        fences = self.source_settings.fences
        return [project_fence(fence, self.projection) for fence in fences if fence.inclusion == inclusion]
