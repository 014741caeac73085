"""Real UAV nodes under the accumulate schedule, on synthetic images."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from client_app.device import uav_accumulation
from client_app.device.sample_store import SampleSelection
from client_app.device.uav_accumulation import WaitRule, accumulate_images
from client_app.device.uav_config import UavNodeConfig
from client_app.device.uav_image_source import UavImageSource
from client_app.device.uav_labels import BoxLabeller
from learning.detection.training import DetectorTrainer, DetectorUpdate
from server_app.tasks.detection import RealDetectionTask
from strategies.protocol.uav_messages import CapturePlan, FlyReply
from tests.support.fake_grid import FakeGrid, read_events
from tests.support.run_files import TINY_MISSION, read_summary
from tests.support.uav_nodes import CLASS_NAMES, SINGLE_UAV, create_uav_node, read_device_column, write_images

WORKLOAD = 6  # TINY_MISSION's
RUN_OVERRIDES = (
    *TINY_MISSION,
    "schedule=accumulate",
    "mission.accumulation.rounds=4",
    "mission.accumulation.stored_images=8",
    "mission.compute.min_samples=1",
    "rounds=4",
    "eval_every=0",
)
TIMEOUT_S = 600
FLIGHT_TIME_S = 100
EXPECTED_COUNTS = (3, 6, 8, 8, 8)  # by round

pytestmark = pytest.mark.usefixtures("no_figures")


class FakeClock:
    """Replaces the `time` module, and writes the images of node-0 at their arrival times."""

    def __init__(self):
        self.now_s = 0.0
        self.arrival_times_s = {}  # by image ID

    def monotonic(self):
        return self.now_s

    def sleep(self, duration_s):
        self.now_s += duration_s
        for image_id, arrival_time_s in list(self.arrival_times_s.items()):
            if arrival_time_s <= self.now_s:
                write_images("node-0", image_id)
                del self.arrival_times_s[image_id]


@pytest.fixture
def clock(monkeypatch):
    fake_clock = FakeClock()
    monkeypatch.setattr(uav_accumulation, "time", fake_clock)
    monkeypatch.setattr(uav_accumulation, "compute_poll_interval_s", lambda _: 10)
    return fake_clock


@pytest.fixture
def run_rounds(config, clock):
    """Return a function that waits in each round, and returns the end times, the stored counts and the warnings."""
    train_settings = config("scenario=uav").train
    capture_plan = CapturePlan(image_count=EXPECTED_COUNTS[-1], flight_time_s=FLIGHT_TIME_S)

    def wait_for_images(device):
        source_config = UavNodeConfig.from_device_config(device).source
        labeller = BoxLabeller(source_config, CLASS_NAMES, train_settings)
        end_times_s = []
        stored_counts = []
        warnings = []
        for round_number, expected_count in enumerate(EXPECTED_COUNTS, 1):
            source = UavImageSource(source_config, labeller, size_px=64, run_id="run", pixel_range=None)
            rule = WaitRule(expected_count, TIMEOUT_S, capture_plan)
            with device.open_store() as store:
                warnings += accumulate_images(source, store, "run", round_number, rule)
                stored_counts.append(store.count_kinds().total())
            end_times_s.append(clock.now_s)
        return end_times_s, stored_counts, " | ".join(warnings)

    return wait_for_images


@pytest.fixture
def training_log(monkeypatch):
    """Replace training and evaluation, and return a list that gets the image IDs of each local training."""
    log = []

    def record_images(trainer, weights, images, *arguments):
        log.append([int(image.read_pixels()[0, 0, 0]) for image in images])
        return DetectorUpdate(np.zeros_like(weights), 1.0)

    monkeypatch.setattr(DetectorTrainer, "train_epoch", record_images)
    monkeypatch.setattr(RealDetectionTask, "evaluate_model", lambda *_: 0.0)
    monkeypatch.setattr(RealDetectionTask, "build_report_sections", lambda *_: [])
    return log


def read_counts(run_directory, column, device=0):
    return list(map(int, read_device_column(run_directory, column, device)))


@pytest.mark.parametrize(
    ("arrival_times_s", "expected_end_times_s", "expected_stored_counts"),
    [
        pytest.param(range(300, 380, 10), [320, 350, 370, 370, 370], [3, 6, 8, 8, 8], id="as planned"),
        pytest.param([500] * 11, [500] * 5, [11] * 5, id="more than planned, after landing"),
        pytest.param(range(10, 80, 10), [30, 60, 170, 170, 170], [3, 6, 7, 7, 7], id="fewer than planned"),
        pytest.param([10, 20], [600, 620, 620, 620, 620], [2] * 5, id="aborted"),
        pytest.param([10, *range(500, 570, 10)], [510, 540, 560, 560, 560], [3, 6, 8, 8, 8], id="test image first"),
        pytest.param(range(400, 3600, 400), [600, 1200, 1800, 2400, 2500], [1, 3, 4, 6, 6], id="slow"),
        pytest.param([10, 20, 610], [600, 1200, 1210, 1210, 1210], [2, 3, 3, 3, 3], id="new image resets idle time"),
        pytest.param([1500] * 8, [600, 1200, 1500, 1500, 1500], [0, 0, 8, 8, 8], id="launch after two timeouts"),
    ],
)
def test_round_waits_for_its_images_until_the_flight_has_ended(
    run_rounds, clock, arrival_times_s, expected_end_times_s, expected_stored_counts
):
    clock.arrival_times_s = dict(enumerate(arrival_times_s))
    end_times_s, stored_counts, _ = run_rounds(create_uav_node("node-0"))
    assert end_times_s == expected_end_times_s
    assert stored_counts == expected_stored_counts


def test_invalid_images_are_reported_and_not_stored(run_rounds):
    device = create_uav_node("node-0")
    write_images("node-0", 1, 2)
    write_images("node-0", 3, label=None)
    Path("node-0/inbox/images/002.png").write_bytes(b"no image")
    _, stored_counts, warnings = run_rounds(device)
    assert stored_counts == [1] * 5
    assert warnings.count("002.png") == 1
    assert "003.png, have no label file" in warnings
    assert "1 of the 8 images planned by now are stored" in warnings


def test_full_store_does_not_wait_and_leaves_the_other_images_in_the_source(run_rounds):
    device = create_uav_node("node-0", top_level_keys="store_limit_mib = 0.05")
    write_images("node-0", *range(8))
    end_times_s, stored_counts, warnings = run_rounds(device)
    assert end_times_s == [0] * 5
    assert 0 < stored_counts[-1] < 8
    assert "raise store_limit_mib" in warnings
    assert run_rounds(create_uav_node("node-0"))[1] == [8] * 5


@pytest.mark.slow
def test_uavs_train_their_workload_on_all_images_that_have_arrived(training_log):
    def add_images_and_drop_reply(node_name, round_number, message, handle):
        if (node_name, round_number) == ("node-0", 2):
            write_images(node_name, 3)
            handle()
            grid.activation_times[node_name] = "later"  # it restarts before it replies
            return None
        if round_number == 3:
            write_images(node_name, *{"node-0": [4, 5], "node-1": range(20, 40)}[node_name])
        if (node_name, round_number) == ("node-1", 4):
            shutil.rmtree("node-1/data")
            shutil.rmtree("node-1/inbox/images")
            write_images(node_name, 50)
        return handle()

    create_uav_node("node-0")
    create_uav_node("node-1", uav_keys="wait_s = 0\nlimits.max_samples = 4")
    write_images("node-0", 1, 2)
    grid = FakeGrid(2, add_images_and_drop_reply)
    run_directory = grid.run_training(*RUN_OVERRIDES)

    first, unacknowledged, third, other_third, fourth, other_fourth = training_log
    assert Counter(first) == {1: 3, 2: 3}
    assert Counter(unacknowledged) == {1: 2, 2: 2, 3: 2}
    assert sorted(third[:5]) == sorted(fourth[:5]) == [1, 2, 3, 4, 5]
    assert third != fourth
    assert len(set(other_third) & set(range(20, 40))) == 4
    assert other_fourth == [50] * 4

    assert read_counts(run_directory, "samples") == [2, 0, 3, 0]
    assert read_counts(run_directory, "stored") == [2, 2, 5, 5]
    assert read_counts(run_directory, "trained") == [WORKLOAD, 0, WORKLOAD, WORKLOAD]
    assert read_counts(run_directory, "stored", device=1) == [0, 0, 20, 1]
    assert read_counts(run_directory, "trained", device=1) == [0, 0, 4, 4]
    summary = read_summary(run_directory)
    assert summary["images"] == 26
    assert "UAV 1: max_samples is 4, but the plan needs 6 images per round" in summary["broken"]

    (plan_file,) = Path("node-0/data/missions").glob("*/plan.json")
    node_plan = json.loads(plan_file.read_text())
    planned_counts = [row[0] for row in json.loads((run_directory / "plan.json").read_text())["stored_images"]]
    assert node_plan["stored_images"] == [*planned_counts, 8, 8, 8][:4]
    assert "Leave the computer on" in node_plan["after_landing"]


@pytest.mark.slow
def test_short_flight_delays_the_run_once_and_a_later_run_takes_late_images(training_log, clock):
    create_uav_node("node-0", uav_keys="")
    clock.arrival_times_s = dict.fromkeys(range(1, 8), 200)
    run_directory = FakeGrid(1).run_training(*RUN_OVERRIDES, SINGLE_UAV, "out=first")
    assert read_counts(run_directory, "stored") == [7] * 4
    idle_time_s = clock.now_s - 200
    assert 0 < idle_time_s <= json.loads((run_directory / "plan.json").read_text())["worst_time_s"]

    write_images("node-0", 8)
    FakeGrid(1).run_training(*RUN_OVERRIDES, SINGLE_UAV, "rounds=1", "deadline_s=60", "out=second")
    assert training_log[-1] == [8] * WORKLOAD


@pytest.mark.slow
def test_resumed_run_counts_each_image_once_and_keeps_the_count_of_an_absent_uav(training_log):
    def add_image_and_interrupt(node_name, round_number, message, handle):
        write_images(node_name, round_number)
        reply = handle()
        if (node_name, round_number) == ("node-0", 2):
            shutil.copytree("run", "after-round-1")
        if (node_name, round_number) == ("node-0", 3):
            raise KeyboardInterrupt
        return reply

    create_uav_node("node-0")
    create_uav_node("node-1")
    with pytest.raises(KeyboardInterrupt):
        FakeGrid(2, add_image_and_interrupt).run_training(*RUN_OVERRIDES, "checkpoint_s=0", "out=run")

    write_images("node-0", 4)
    grid = FakeGrid(2)
    grid.offline.add("node-1")
    run_directory = grid.run_training("resume=after-round-1")
    assert [sorted(set(image_ids)) for image_ids in training_log[-3:]] == [[1, 2, 3, 4]] * 3
    assert read_counts(run_directory, "samples") == [1, 3, 0, 0]
    assert read_counts(run_directory, "stored") == [1, 4, 4, 4]
    assert read_counts(run_directory, "stored", device=1) == [1] * 4
    assert read_summary(run_directory)["images"] == 5


@pytest.mark.slow
def test_impossible_counts_are_rejected(training_log):
    expected_errors = {
        "7 images trained on, where 6 are expected": {"trained": WORKLOAD + 1},
        "6 images trained on, where 0 are expected": {"stored": 0, "arrived": 0},
        "3 stored images, where 2 to 2 are possible": {"stored": 3},
        "1 stored images, where 2 to 2 are possible": {"stored": 1},
        "3 model-labelled images, of 2 that arrived": {"model_labelled": 3},
        "10,000,000,000 images, where 0 to 1,000,000,000 are possible": {"stored": 10**10, "arrived": 10**10},
    }

    def replace_counts(node_name, round_number, message, handle):
        reply = handle()
        if node_name == "node-0":
            body_record = reply.content["body"]
            body = FlyReply.model_validate_json(body_record["json"])
            report = body.reports[0].model_copy(update=list(expected_errors.values())[round_number - 1])
            body_record["json"] = body.model_copy(update={"reports": [report]}).model_dump_json()
        return reply

    create_uav_node("node-0")
    create_uav_node("node-1")
    write_images("node-0", 1, 2)
    run_directory = FakeGrid(2, replace_counts).run_training(*RUN_OVERRIDES, "rounds=6")
    errors = [detail for _, node_name, _, detail in read_events(run_directory) if node_name == "node-0"]
    assert errors == [f"the node reports {message}" for message in expected_errors]
    assert read_counts(run_directory, "trained") == [0] * 6


@pytest.mark.slow
def test_round_loads_only_the_images_of_its_workload(monkeypatch):
    loaded_indices = set()
    get_sample = SampleSelection.__getitem__

    def record_index(selection, index):
        loaded_indices.add(index)
        return get_sample(selection, index)

    monkeypatch.setattr(SampleSelection, "__getitem__", record_index)
    create_uav_node("node-0")
    write_images("node-0", *range(30))
    run_directory = FakeGrid(1).run_training(*RUN_OVERRIDES, SINGLE_UAV, "rounds=1", "wire_bits=8")
    assert len(loaded_indices) == WORKLOAD
    assert read_counts(run_directory, "trained") == [WORKLOAD]
    assert read_counts(run_directory, "stored") == [30]
