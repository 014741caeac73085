"""flights/ holds only the mission files of the current plan, and others are archived."""

from pathlib import Path
from unittest.mock import Mock

import pytest

import fedsense
from server_app.output.flights_directory import archive_stale_files, write_missing_files
from server_app.tasks.detection import DetectionTask
from tests.support.run_files import TINY_MISSION
from uav.export import exporter

QUICK_OVERRIDES = (
    "mission.convergence.target_gap=5",
    "mission.compute.min_samples=2",
    "planner.samples=2",
    "rounds=2",
    "checkpoint_s=0",
    "eval_every=0",
)
STORED_FILES = {"uav-0-sortie-01.plan": b"first", "uav-0-sortie-02.plan": b"second", "mission.geojson": b"map"}


def read_directory(name):
    return {path.name: path.read_bytes() for path in Path(name).iterdir()}


def publish_files(files):
    archive = archive_stale_files(Path(), files)
    write_missing_files(Path(), files)
    return archive


def test_identical_files_and_the_users_notes_are_not_touched():
    publish_files(STORED_FILES)
    Path("flights/notes.txt").write_bytes(b"windy")
    Path("flights/mission.geojson").unlink()  # as after a crash while writing
    inode = Path("flights/uav-0-sortie-01.plan").stat().st_ino
    assert publish_files(STORED_FILES) is None
    assert read_directory("flights") == STORED_FILES | {"notes.txt": b"windy"}
    assert Path("flights/uav-0-sortie-01.plan").stat().st_ino == inode


@pytest.mark.parametrize(
    "new_files",
    [
        STORED_FILES | {"uav-0-sortie-02.plan": b"changed"},
        {"uav-0-sortie-01.plan": b"first", "mission.geojson": b"map"},
    ],
)
def test_stale_files_are_archived_with_their_plan(new_files):
    publish_files(STORED_FILES)
    Path("plan.json").write_bytes(b"launch times")
    assert publish_files(new_files) == Path("flights-superseded-1")
    assert read_directory("flights") == new_files
    assert read_directory("flights-superseded-1") == STORED_FILES | {"plan.json": b"launch times"}


def test_a_failed_export_leaves_no_flights_directory_and_replaces_no_archive():
    publish_files({"uav-0-sortie-01.waypoints": b"oldest"})
    publish_files(STORED_FILES)
    assert publish_files({}) == Path("flights-superseded-2")
    assert not Path("flights").exists()
    assert read_directory("flights-superseded-1") == {"uav-0-sortie-01.waypoints": b"oldest"}
    assert read_directory("flights-superseded-2") == STORED_FILES


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_resumed_run_keeps_files_that_it_no_longer_exports(monkeypatch, capsys):
    def request_stop(task, round_number):
        Path("out/stop").touch()

    server = "mission.ground.server_latitude_deg=50", "mission.ground.server_longitude_deg=9"
    with monkeypatch.context() as patch:
        patch.setattr(DetectionTask, "record_round", request_stop)
        with pytest.raises(KeyboardInterrupt):
            fedsense.run(*TINY_MISSION, *server, "drone=astro", *QUICK_OVERRIDES, "out=out")
    exported_files = read_directory("out/flights")
    Path("out/flights/uav-0-sortie-99.plan").write_bytes(b"from an earlier version")
    export_mock = Mock(wraps=exporter.export_mission_files)
    monkeypatch.setattr(exporter, "export_mission_files", export_mock)
    fedsense.run("resume=out")
    assert export_mock.call_count == 1
    assert read_directory("out/flights") == exported_files
    assert read_directory("out/flights-superseded-1").keys() == {*exported_files, "uav-0-sortie-99.plan", "plan.json"}
    assert "moved to flights-superseded-1/" in capsys.readouterr().out
    assert "uav-1-sortie-01" in Path("out/pilot.html").read_text()
