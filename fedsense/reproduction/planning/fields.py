"""Plans and exports missions on real or random sites, and audits the files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import shapely

from fedsense.reproduction.claims import DOCS, Claim, ClaimResult, Verdict, check_no_violations
from fedsense.reproduction.context import ReproductionContext
from fedsense.reproduction.planning.mission_verification import (
    MIN_ASSIGNED_FRACTION,
    ExportFailure,
    ExportResult,
    export_and_audit,
)
from fedsense.reproduction.planning.random_sites import MissionCase, write_random_case
from fedsense.reproduction.planning.synthetic_missions import override_sections
from fedsense.reproduction.result import ReproductionResult, Row
from uav.geospatial.site import read_site
from uav.mission import Schedule

_FIRST_SEED = 1200
_MIN_EXPORTED_FRACTION = 0.9
_SCHEDULE_BY_UAV_COUNT: dict[int, Schedule] = {1: "continuous", 2: "accumulate", 3: "sequential"}
_SERVER_OFFSET_DEG = 0.00027  # 30 m of latitude

_Results = list[ExportResult | ExportFailure]


def reproduce(context: ReproductionContext) -> ReproductionResult:
    values = context.load_mission_values()
    ground = values["ground"]
    allowed_keys = ("file", "elevation_file") if ground["file"] else ()
    for key, value in ground.items():
        if key not in allowed_keys and value is not None:
            raise ValueError(f"mission.ground.{key}: this target sets it for each field")
    if ground["file"]:
        return _reproduce_on_file(values)
    return _reproduce_on_random_sites(values, context.select_by_scale(quick=6, full=60))


def _reproduce_on_random_sites(values: dict[str, Any], site_count: int) -> ReproductionResult:
    results_by_label: dict[str, _Results] = {}
    with TemporaryDirectory() as directory:
        for seed in range(_FIRST_SEED, _FIRST_SEED + site_count):
            case = write_random_case(seed, values, Path(directory))
            schedules: list[Schedule] = [case.schedule, "accumulate"]
            for schedule in schedules:
                label = f"seed {seed}, uavs={case.values['uavs']}, {schedule}"
                results_by_label[label] = [export_and_audit(replace(case, schedule=schedule))]
    results = [result for [result] in results_by_label.values()]
    is_incomplete = [export.assigned_fraction < MIN_ASSIGNED_FRACTION for export in _select_exports(results)]
    assigned_result = check_no_violations(f"under {MIN_ASSIGNED_FRACTION:.0%}", is_incomplete)
    return ReproductionResult(
        "Each site is written as a GeoJSON file or a QGroundControl plan, most with a GeoTIFF, and planned with 8 bits "
        "for 1 to 6 UAVs, twice: sequential or continuous, and accumulate. The audit compares the mission files with "
        "the site as it was generated.",
        f"{site_count} synthetic concave fields, with holes, structures, fences and terrain",
        [*_build_claims(results), Claim(DOCS, "The UAVs' areas make up the field.", assigned_result)],
        {"Fields": [_build_row(*item) for item in results_by_label.items()]},
    )


def _reproduce_on_file(values: dict[str, Any]) -> ReproductionResult:
    results_by_label: dict[str, _Results] = {}
    for label, case in _generate_file_cases(values):
        results_by_label.setdefault(label, []).append(export_and_audit(case))
    return ReproductionResult(
        "Each field is planned for one UAV (continuous), two (accumulate) and three (sequential), with 8 bits, and "
        "with 77 Wh unless a battery is set. The audit reads the mission files back.",
        f"the fields of {Path(values['ground']['file']).name}",
        _build_claims([result for results in results_by_label.values() for result in results]),
        {"Fields": [_build_row(*item) for item in results_by_label.items()]},
    )


def _generate_file_cases(values: dict[str, Any]) -> Iterator[tuple[str, MissionCase]]:
    """Yield each field alone, with its name. If the file has no server, that is 30 m south of its first corner."""
    battery = {"capacity_wh": values["battery"]["capacity_wh"] or 77}
    site = read_site(Path(values["ground"]["file"]))
    for index, field in enumerate(site.fields):
        ground: dict[str, Any] = {"select": [index]}
        if site.server is None:
            longitude_deg, latitude_deg = shapely.get_coordinates(field.outline)[0]
            ground |= {"server_latitude_deg": latitude_deg - _SERVER_OFFSET_DEG, "server_longitude_deg": longitude_deg}
        field_values = override_sections(values, airframe={"energy_budget_j": None}, battery=battery, ground=ground)
        for uav_count, schedule in _SCHEDULE_BY_UAV_COUNT.items():
            yield field.name, MissionCase(field_values | {"uavs": uav_count}, schedule)


def _select_exports(results: _Results) -> list[ExportResult]:
    return [result for result in results if isinstance(result, ExportResult)]


def _build_claims(results: _Results) -> list[Claim]:
    exports = _select_exports(results)
    audit_result = check_no_violations("missions with a violation", [bool(export.violations) for export in exports])
    export_result = ClaimResult(
        f"missions with files: {len(exports)} of {len(results)}",
        f"at least {_MIN_EXPORTED_FRACTION:.0%}",
        Verdict.AGREES if len(exports) / len(results) >= _MIN_EXPORTED_FRACTION else Verdict.DIFFERS,
    )
    return [
        Claim(DOCS, "Every exported file passes the audit.", audit_result),
        Claim(DOCS, "Nearly every field gets mission files.", export_result),
    ]


def _build_row(label: str, results: _Results) -> Row:
    exports = _select_exports(results)
    error_messages = [result.error_message for result in results if isinstance(result, ExportFailure)]
    error_messages += [violation.message for export in exports for violation in export.violations]
    return {
        "field": label,
        "area (m²)": max((export.area_m2 for export in exports), default=None),
        "sorties": sum(export.sortie_count for export in exports),
        "replay off by (%)": max((100 * export.replay_error for export in exports), default=None),
        "planned and exported in (s)": median(export.wall_s for export in exports) if exports else None,
        "first refusal or violation": error_messages[0] if error_messages else "",
    }
