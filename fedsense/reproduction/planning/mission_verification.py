"""Plans and exports one mission, and audits its files."""

import time
from dataclasses import dataclass, replace

import shapely

from fedsense.reproduction.planning.random_sites import MissionCase, RandomSite
from uav.audit import Requirements, Violation, audit_files
from uav.export.audit_requirements import build_requirements
from uav.export.exporter import export_mission_files
from uav.flying.dynamics import PATH_ERROR_M
from uav.planning import plan_mission

MIN_ASSIGNED_FRACTION = 0.99
_WIRE_BITS = 8


@dataclass(frozen=True)
class ExportResult:
    violations: list[Violation]
    area_m2: float
    assigned_fraction: float  # of the reachable ground that lies in some UAV's area
    sortie_count: int
    replay_error: float
    wall_s: float  # to plan and export


@dataclass(frozen=True)
class ExportFailure:
    error_message: str


def export_and_audit(case: MissionCase) -> ExportResult | ExportFailure:
    """Plan `case` and audit its files. For a random site the requirements are the generator's, not the reader's."""
    start_s = time.perf_counter()
    try:
        planning_result = plan_mission(case.values, None, case.schedule, _WIRE_BITS)
        files = export_mission_files(planning_result)
    except ValueError as error:
        return ExportFailure(str(error))
    wall_s = time.perf_counter() - start_s
    assert planning_result.replay  # a plan without a replay is not exported
    requirements = build_requirements(planning_result.evaluation)
    uav_areas = planning_result.evaluation.fleet.areas.shapes
    assigned_fraction = 1.0
    if case.site:
        requirements = _apply_site(requirements, case.site)
        # The planner keeps up to 1.65 times its clearance from a sharp corner, which can close a narrow passage.
        reachable = case.site.compute_reachable_area(2 * (requirements.separation_m + PATH_ERROR_M))
        if not reachable.is_empty:
            assigned_fraction = shapely.area(shapely.intersection(uav_areas, reachable)).sum() / reachable.area
    return ExportResult(
        violations=audit_files(files, requirements),
        area_m2=shapely.area(uav_areas).sum(),
        assigned_fraction=assigned_fraction,
        sortie_count=sum(name.endswith(".plan") for name in files),
        replay_error=planning_result.replay.relative_error,
        wall_s=wall_s,
    )


def _apply_site(requirements: Requirements, site: RandomSite) -> Requirements:
    """Return `requirements` with the obstacles, fences and limits of `site` as it was generated."""
    return replace(
        requirements,
        obstacles=tuple(shapely.transform(obstacle, site.projection.to_degrees) for obstacle in site.obstacles),
        fences=site.fences,
        rally_points=site.rally_points,
        min_height_m=max(requirements.min_height_m, site.min_height_m),
        side_overlap=max(requirements.side_overlap, site.side_overlap),
        front_overlap=max(requirements.front_overlap, site.front_overlap),
    )
