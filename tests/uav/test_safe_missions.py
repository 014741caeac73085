"""Property tests on random sites. `fedsense reproduce fields` runs the same generator on more and larger ones."""

from dataclasses import replace

import pytest
import shapely

from fedsense.reproduction.planning.mission_verification import MIN_ASSIGNED_FRACTION, ExportResult, export_and_audit
from fedsense.reproduction.planning.random_sites import write_random_case
from fedsense.reproduction.planning.synthetic_missions import load_reference_values, override_sections
from uav.audit import ViolationType

SEEDS = range(120, 132)


def write_case(seed, directory):
    short_mission = override_sections(load_reference_values(), convergence={"target_gap": 2})
    return write_random_case(seed, short_mission, directory, max_radius_m=150)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_site_gets_files_that_pass_the_audit(tmp_path, seed):
    result = export_and_audit(write_case(seed, tmp_path))
    assert isinstance(result, ExportResult), result.error_message
    assert result.violations == []
    assert result.assigned_fraction >= MIN_ASSIGNED_FRACTION


@pytest.mark.slow
def test_the_seeds_include_every_fleet_and_site_feature(tmp_path):
    cases = [write_case(seed, tmp_path) for seed in SEEDS]
    fences = [fence for case in cases for fence in case.site.fences]
    assert len({(case.values["uavs"], case.schedule) for case in cases}) == 12
    assert len({(fence.inclusion, fence.radius_m is None) for fence in fences}) == 4
    assert {case.values["ground"]["file"].suffix for case in cases} == {".geojson", ".plan"}
    assert {"elevation_file" in case.values["ground"] for case in cases} == {True, False}
    assert {case.site.field.contains(shapely.Point(0, 0)) for case in cases} == {True, False}


def test_an_obstacle_that_the_planner_never_read_is_a_violation(tmp_path):
    case = write_case(SEEDS[0], tmp_path)
    site = replace(case.site, obstacles=(case.site.field.point_on_surface().buffer(30),))
    result = export_and_audit(replace(case, site=site))
    assert ViolationType.OBSTACLE_CLEARANCE in {violation.type for violation in result.violations}
