"""The rounds of a UAV run with the continuous schedule and quantised transfers. Training is replaced by a stub."""

import json

import numpy as np
import pytest
from flwr.app import ConfigRecord

import client_app.app
import fedsense
from client_app.uav_client import SimulatedUavClient
from fedsense.engines.local import LocalGrid
from learning import weights
from learning.detection.training import DetectorTrainer, DetectorUpdate
from server_app.tasks.detection import DetectionTask
from strategies.protocol.messages import to_record
from tests.support.run_files import TINY_MISSION, read_summary, read_table
from uav.planning import PlanningResult

FIELD_RINGS_DEG = [[[8, 50], [8.004, 50], [8.003, 50.002], [8, 50.002], [8, 50]]]
OVERRIDES = *TINY_MISSION[:5], "schedule=continuous", "wire_bits=8", "eval_every=0"


@pytest.fixture(autouse=True)
def stub_training(monkeypatch):
    def train_epoch(_trainer, initial_weights, *_arguments):
        return DetectorUpdate(np.zeros_like(initial_weights), loss=1)

    monkeypatch.setattr(DetectorTrainer, "train_epoch", train_epoch)


@pytest.fixture
def image_requests(monkeypatch):
    """Record for each training call the UAV's index, and the positions of its images in that UAV's stream."""
    requests = []
    get_image_indices = SimulatedUavClient._get_image_indices

    def record_request(client, uav_index, positions):
        requests.append((uav_index, positions))
        return get_image_indices(client, uav_index, positions)

    monkeypatch.setattr(SimulatedUavClient, "_get_image_indices", record_request)
    return requests


def get_initial_arrays(task):
    return to_record(weights.flatten_state(task.model).numpy())


def run_round(strategy, grid, round_number, arrays):
    replies = grid.send_and_receive(strategy.configure_train(round_number, arrays, ConfigRecord(), grid))
    return strategy.aggregate_train(round_number, replies)


@pytest.mark.slow
def test_a_round_trains_on_the_latest_complete_sweep(config, image_requests):
    task = DetectionTask(config(*OVERRIDES, "rounds=9"))
    strategy = task.strategy
    grid = LocalGrid(client_app.app.app, 2)
    arrays = get_initial_arrays(task)
    evaluation = strategy.planning_result.evaluation
    speeds_mps = evaluation.plan.get_column("scan_speed_mps")
    valid_per_sweep = np.floor(evaluation.images_per_sweep * evaluation.probability)
    # From the geometry alone: a sweep is its tracks of 200 m and the steps between them, after the flight out.
    min_sweep_s = evaluation.track_count * 200 / speeds_mps
    max_sweep_s = (evaluation.track_count + 1) * 200 / speeds_mps
    max_outbound_s = 100 / speeds_mps

    round_start_s = 0.0
    sweep_indices = set()
    for round_number in range(1, 10):
        image_requests.clear()
        arrays, metrics = run_round(strategy, grid, round_number, arrays)
        for uav_index, positions in image_requests:
            [sweep_index] = set(positions // valid_per_sweep[uav_index])
            assert len(set(positions)) == evaluation.plan.uavs[uav_index].samples
            assert sweep_index >= 0
            assert (sweep_index + 1) * min_sweep_s[uav_index] < round_start_s + strategy.round_cost.time_s[uav_index]
            assert (sweep_index + 2) * max_sweep_s[uav_index] + max_outbound_s[uav_index] > round_start_s
            sweep_indices.add(sweep_index)
        round_start_s += metrics["mission_time_s"]
    assert len(sweep_indices) >= 3


@pytest.mark.slow
def test_the_clock_counts_a_resync_in_full_and_a_repeated_round_once(config, image_requests):
    # The measured constants give short rounds, which the transfers dominate.
    task = DetectionTask(config(*OVERRIDES, "+mission.convergence.measured=true"))
    strategy = task.strategy
    strategy.assignments = [assignment.model_copy(update={"probability": 1}) for assignment in strategy.assignments]
    arrays = get_initial_arrays(task)
    states_by_node = {}

    def handle_message(message, context):
        states_by_node[context.node_id] = context.state
        return client_app.app.app(message, context)

    grid = LocalGrid(handle_message, 2)

    def measure_round(round_number):
        """Return each UAV's time, and the stream position of its first image."""
        image_requests.clear()
        run_round(strategy, grid, round_number, arrays)
        return strategy.round_cost.time_s.tolist(), [positions.min() for _, positions in image_requests]

    assert measure_round(1) == measure_round(1)
    regular_times_s, regular_positions = measure_round(2)
    states_by_node[max(states_by_node)].clear()  # UAV 1 loses its reference model
    resync_times_s, resync_positions = measure_round(2)

    download_fractions = strategy.compressor.received_bytes / 2**20 / strategy.compressor.model_mib
    assert download_fractions == pytest.approx([0.262, 1.262], abs=0.001)
    assert resync_times_s[0] == regular_times_s[0]
    assert resync_times_s[1] > 3 * regular_times_s[1]
    assert resync_positions[0] == regular_positions[0]
    second_sweep_position = 0.8 * strategy.planning_result.evaluation.images_per_sweep[1]
    assert resync_positions[1] >= second_sweep_position > regular_positions[1]


@pytest.mark.slow
def test_a_run_over_a_real_field_takes_the_planned_time_and_records_its_bytes(monkeypatch, tmp_path):
    (tmp_path / "field.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": FIELD_RINGS_DEG}))
    evaluations = []
    create_clock = PlanningResult.create_clock

    def record_evaluation(planning_result):
        evaluations.append(planning_result.evaluation)
        return create_clock(planning_result)

    monkeypatch.setattr(PlanningResult, "create_clock", record_evaluation)
    monkeypatch.setattr("client_app.uav_client.draw_sensing_success", lambda *_: True)
    run_directory = fedsense.run(
        *OVERRIDES,
        "mission.ground.file=field.geojson",
        "mission.ground.server_latitude_deg=49.9995",
        "mission.ground.server_longitude_deg=8.002",
        "mission.uavs=2",
        "mission.battery.capacity_wh=500",
        "rounds=3",
    )

    [evaluation] = evaluations
    summary = read_summary(run_directory)
    assert summary["schedule"] == "continuous"
    assert summary["mission_time_s"] == pytest.approx(evaluation.worst_time_s)
    assert summary["energy_j"] == pytest.approx(evaluation.energy_j.sum())
    device_rows = read_table(run_directory, "devices")
    [transfer_bytes] = {int(row[column]) for row in device_rows for column in ("received_bytes", "sent_bytes")}
    assert summary["received_bytes"] == summary["sent_bytes"] == 6 * transfer_bytes
    assert "8 bits, 26.2% of float32; the devices received 15.6 MiB" in (run_directory / "report.html").read_text()
    assert len(list(run_directory.glob("*/*.plan"))) == 2
