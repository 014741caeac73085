"""Writes the mission files, so that flights/ holds only those of the current plan."""

import shutil
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from server_app.output.directory import FLIGHTS_DIRECTORY, PILOT_PAGE_FILE, PLAN_FILE
from strategies.common.filesystem import replace_file

_MISSION_FILE_PATTERNS = (
    "uav-*-sortie-*.plan",
    "uav-*-sortie-*.waypoints",
    "mission.geojson",
    "fence.txt",
    "rally.txt",
)


def archive_stale_files(output_directory: Path, files: Mapping[str, bytes]) -> Path | None:
    """Rename flights/ if it holds a mission file that is not in `files`, and return its new path.

    That happens when a run is resumed by a version that exports differently. Call this before plan.json is replaced:
    the archive gets a copy, since it has the launch times of the archived files.
    """
    directory = output_directory / FLIGHTS_DIRECTORY
    stored_paths = (path for pattern in _MISSION_FILE_PATTERNS for path in directory.glob(pattern))
    if all(path.read_bytes() == files.get(path.name) for path in stored_paths):
        return None
    candidate_paths = (output_directory / f"{FLIGHTS_DIRECTORY}-superseded-{index}" for index in count(1))
    archive = next(path for path in candidate_paths if not path.exists())
    # Removed first, so that a crash cannot leave a page that describes absent files.
    (output_directory / PILOT_PAGE_FILE).unlink(missing_ok=True)
    directory.rename(archive)
    if (output_directory / PLAN_FILE).exists() and not (archive / PLAN_FILE).exists():
        shutil.copy2(output_directory / PLAN_FILE, archive)
    return archive


def write_missing_files(output_directory: Path, files: Mapping[str, bytes]) -> None:
    """Write those of `files` that are not yet in flights/. Without files, the directory is not created."""
    for name, content in files.items():
        path = output_directory / FLIGHTS_DIRECTORY / name
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            replace_file(path, content)
