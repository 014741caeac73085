"""Real UAV nodes, on synthetic images."""

import json
import shutil
import threading
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest
import torch
from pydantic import ValidationError

from client_app.device.config import DeviceConfig
from client_app.device.uav_config import UavNodeConfig
from client_app.device.uav_image_source import StoredImages, UavImageSource
from client_app.device.uav_labels import BoxLabeller
from learning.detection.data_loader import build_evaluation_batch
from learning.detection.detector import export_checkpoint, yolo11
from learning.detection.evaluation import DetectorEvaluator
from learning.detection.teacher import DetectionTeacher
from learning.detection.training import DetectorTrainer
from learning.images.pixel_range import PixelRange
from strategies.errors import BadInputError, RunError
from strategies.protocol.uav_messages import FlyReply, FlyRequest, MissionPayload, UavReport
from tests.support.fake_grid import FakeGrid, read_events
from tests.support.run_files import TINY_MISSION, read_summary, read_table
from tests.support.thermal_images import CAR_PIXEL, make_thermal_image, write_thermal_dataset
from tests.support.uav_nodes import BOX, CLASS_NAMES, SINGLE_UAV, create_uav_node, read_device_column, write_images
from tests.support.yolo_datasets import snapshot_files

RUN_OVERRIDES = (*TINY_MISSION, "planner.samples=3", "mission.compute.min_samples=1", "eval_every=0")

pytestmark = pytest.mark.usefixtures("no_figures")


def get_fly_requests(grid):
    return [
        FlyRequest.unpack(message.content)[0]
        for message in grid.message_log
        if message.metadata.group_id and not message.metadata.reply_to_message_id
    ]


def concatenate_replies(grid):
    """Return the arrays and the config records of all replies as one byte string."""
    replies = [message.content for message in grid.message_log if message.metadata.reply_to_message_id]
    array_data = [
        array.data for reply in replies for record in reply.array_records.values() for array in record.values()
    ]
    config_data = [repr(reply.config_records).encode() for reply in replies]
    return b"".join(array_data + config_data)


def encode_image_fragments(image_file):
    """Return a part of the file, and one row of its pixels in each channel order and dtype in which it might leak."""
    bgr_row = cv2.imread(str(image_file))[9]
    rows = (bgr_row.ravel(), bgr_row[:, ::-1].ravel(), *bgr_row.T)
    arrays = [array for row in rows for array in (row, row.astype(np.float32), row / np.float32(255))]
    return [image_file.read_bytes()[100:132], *(array.tobytes() for array in arrays)]


class TrainingImage(NamedTuple):
    pixels: np.ndarray
    boxes: np.ndarray


@pytest.fixture
def training_log(monkeypatch):
    """Return a list that gets an entry for each local training: its images by ID."""
    log = []
    train_epoch = DetectorTrainer.train_epoch

    def record_images(trainer, weights, images, *arguments):
        recorded_images = [TrainingImage(image.read_pixels(), image.boxes) for image in images]
        log.append({int(image.pixels[0, 0, 0]): image for image in recorded_images})
        return train_epoch(trainer, weights, images, *arguments)

    monkeypatch.setattr(DetectorTrainer, "train_epoch", record_images)
    return log


@pytest.fixture
def collect_round(config):
    """Return a function that collects up to three images, and returns their boxes by ID and the joined warnings."""
    train_settings = config("scenario=uav").train

    def collect_images(device, round_number, timeout_s=0.0):
        source_config = UavNodeConfig.from_device_config(device).source
        labeller = BoxLabeller(source_config, CLASS_NAMES, train_settings)
        source = UavImageSource(source_config, labeller, size_px=64, run_id="run", pixel_range=None)
        with device.open_store() as store:
            warnings = source.collect_images(store, round_number, 3, timeout_s)
            selection = store.select_samples("run", range(round_number, round_number + 1), 0, lambda *_: True)
            images = list(StoredImages(selection))
        return {int(Path(image.name).stem): image.boxes.tolist() for image in images}, " | ".join(warnings)

    return collect_images


@pytest.mark.slow
def test_two_uavs_get_their_mission_files_and_train_on_the_images_that_arrive(training_log):
    teacher = yolo11(["bird", "Tent"], "n")
    teacher.model[-1].cv3[-1][-1].bias.data[1] = 5  # it detects large tents everywhere
    teacher.model[-1].cv3[0][-1].bias.data[0] = 4  # and small birds
    limits = "limits = { max_altitude_m = 30, max_samples = 2 }"
    create_uav_node("node-0", uav_keys=f"wait_s = 0\n{limits}", top_level_keys='name = "north"')
    create_uav_node("node-1", 'teacher = "teacher.pt"', top_level_keys='name = "south"')
    Path("node-1/teacher.pt").write_bytes(export_checkpoint(teacher, 64))
    write_images("node-0", 1, 2, 3, 4, 5)
    initial_inbox = snapshot_files(Path("node-0/inbox"))

    def add_images_and_drop_reply(node_name, round_number, message, handle):
        if (node_name, round_number) == ("node-1", 2):
            assert list(Path("node-1/data/missions").glob("*/plan.json"))  # before its first image
            write_images("node-1", 11, 12, label=None)
        reply = handle()
        if (node_name, round_number) == ("node-0", 2):  # it has stored its images, and restarts before it replies
            grid.activation_times[node_name] = "later"
            return None
        return reply

    grid = FakeGrid(2, add_images_and_drop_reply)
    run_directory = grid.run_training(*RUN_OVERRIDES, "rounds=3", "wire_bits=8")

    assert [sorted(images) for images in training_log] == [[1, 2], [3, 4], [11, 12], [3, 4, 5]]
    assert (training_log[0][1].pixels == cv2.imread("node-0/inbox/images/001.png")).all()  # not degraded or resized
    assert set(training_log[2][11].boxes[:, 0]) == {CLASS_NAMES.index("tent")}
    assert snapshot_files(Path("node-0/inbox")) == initial_inbox

    for column in ("samples", "trained"):
        assert read_device_column(run_directory, column, 0) == ["2", "0", "3"]
    for column in ("samples", "model_labelled"):
        assert read_device_column(run_directory, column, 1) == ["0", "2", "0"]
    assert {row["energy_source"] for row in read_table(run_directory, "devices")} == {"modelled"}
    assert {"briefed", "has_mission_files"}.isdisjoint(read_table(run_directory, "devices")[0])
    summary = read_summary(run_directory)
    assert {"sensors": "real", "flights": "modelled", "images": 7, "model_labelled": 2}.items() <= summary.items()
    assert "UAV 0: max_samples is 2, but the plan needs 3 images per round" in summary["broken"]
    report = (run_directory / "report.html").read_text()
    assert "modelled, not measured" in report
    assert "7 arrived, of which 2 are model-labelled" in report
    assert ("1", "south", "notice", "no new images arrived, so the UAV did not train") in read_events(run_directory)

    (node_plan_file,) = Path("node-1/data/missions").glob("*/plan.json")
    uav_plan = json.loads((run_directory / "plan.json").read_text())["uavs"][1]
    assert (uav_plan | {"node": "south", "uav": 1}).items() <= json.loads(node_plan_file.read_text()).items()
    requests_with_files = [request for request in get_fly_requests(grid) if request.mission_payload.files]
    assert [(request.round, *request.assignments) for request in requests_with_files] == [(1, 0), (1, 1), (3, 0)]

    reply_bytes = concatenate_replies(grid)
    assert len(reply_bytes) > 5e6
    for image_file in Path().glob("node-*/inbox/images/*"):
        assert not any(fragment in reply_bytes for fragment in encode_image_fragments(image_file))


@pytest.mark.slow
def test_uav_gets_only_its_sorties_and_rejects_a_plan_beyond_its_limits():
    limits_by_round = {1: "max_altitude_m = 9", 2: "max_speed_mps = 9", 3: "max_samples = 2"}

    def add_limit_or_delete_files(node_name, round_number, message, handle):
        if node_name == "node-0":  # the server has planned without this limit
            create_uav_node(node_name, uav_keys=f"limits.{limits_by_round[round_number]}")
        elif round_number == 2:
            shutil.rmtree("node-1/data/missions")
        return handle()

    create_uav_node("node-0")
    create_uav_node("node-1")
    server_position = ("mission.ground.server_latitude_deg=52", "mission.ground.server_longitude_deg=9")
    grid = FakeGrid(2, add_limit_or_delete_files)
    run_directory = grid.run_training(*TINY_MISSION[:5], *server_position, "drone=astro", "rounds=3", "eval_every=0")

    errors = [event[3] for event in read_events(run_directory) if event[1:3] == ("node-0", "failed")]
    assert [error.partition("uav.limits.")[2] for error in errors] == [
        "max_altitude_m is 9.",
        "max_speed_mps is 9.",
        "max_samples is 2.",
    ]
    assert not Path("node-0/data").exists()
    (mission_directory,) = Path("node-1/data/missions").iterdir()
    server_files = (run_directory / "flights").iterdir()
    expected = {file.name: file.read_bytes() for file in server_files if "uav-0" not in file.name}
    actual = {file.name: file.read_bytes() for file in mission_directory.iterdir() if file.name != "plan.json"}
    assert "uav-1-sortie-01.waypoints" in expected
    assert actual == expected


@pytest.mark.slow
def test_resumed_run_trains_on_the_same_images_and_counts_them_once(training_log):
    def interrupt_after_round_2(node_name, round_number, message, handle):
        reply = handle()
        if round_number == 2:
            raise KeyboardInterrupt
        return reply

    create_uav_node("node-0")
    write_images("node-0", *range(1, 8))
    grid = FakeGrid(1, interrupt_after_round_2)
    with pytest.raises(KeyboardInterrupt):
        grid.run_training(*RUN_OVERRIDES, SINGLE_UAV, "rounds=3", "checkpoint_s=0", "out=run")
    (plan_file,) = Path("node-0/data/missions").glob("*/plan.json")
    plan_file.write_text("edited by the pilot")

    run_directory = FakeGrid(1).run_training("resume=run")
    assert [sorted(images) for images in training_log] == [[1, 2, 3], [4, 5, 6], [4, 5, 6], [7]]
    assert read_device_column(run_directory, "samples", 0) == ["3", "3", "1"]
    assert read_summary(run_directory)["images"] == 7
    assert [file.read_text() for file in Path("node-0/data/missions").glob("*/*")] == ["edited by the pilot"]


def test_has_mission_files_is_serialised_under_its_released_key():
    journal_text = '{"device": 1, "trained": 3, "train_loss": 0.5, "arrived": 3, "model_labelled": 2, "briefed": true}'
    report = UavReport(device=1, trained=3, train_loss=0.5, arrived=3, model_labelled=2, has_mission_files=True)
    assert UavReport.model_validate(json.loads(journal_text)) == report
    expected = json.loads(journal_text) | {"stored": 0}
    assert report.model_dump() == expected
    assert json.loads(FlyReply(reports=[report]).model_dump_json())["reports"] == [expected]


@pytest.mark.slow
def test_impossible_image_count_is_rejected():
    def inflate_counts(node_name, round_number, message, handle):
        reply = handle()
        body_record = reply.content["body"]
        body = FlyReply.model_validate_json(body_record["json"])
        reports = [body.reports[0].model_copy(update={"arrived": 4, "trained": 4})]
        body_record["json"] = body.model_copy(update={"reports": reports}).model_dump_json()
        return reply

    create_uav_node("node-0")
    with pytest.raises(RunError, match="the node reports 4 images, where 0 to 3 are possible"):
        FakeGrid(1, inflate_counts).run_training(*RUN_OVERRIDES, SINGLE_UAV, "rounds=1")


def test_image_is_ingested_only_when_it_is_complete_and_has_valid_labels(collect_round):
    device = create_uav_node("a")
    Path("a/inbox/data.yaml").write_text("names: [Solar Panel, bird]")
    write_images("a", 1, label=None)
    write_images("a", 2, label="0 0.5 0.5 0.7654321")
    write_images("a", 3, label=f"1 {BOX}0 {BOX}")
    write_images("a", 4, label="")
    write_images("a", 5)
    Path("a/inbox/images/005.png").write_bytes(Path("a/inbox/images/005.png").read_bytes()[:2000])
    boxes, warnings = collect_round(device, 1)
    assert boxes == {3: [[2, 0.5, 0.5, 0.25, 0.5]], 4: []}
    for expected in ("001.png, have no label file", "002.png, have a label file that cannot be", "005.png is damaged"):
        assert expected in warnings
    assert "7654321" not in warnings

    write_images("a", 1, 2, 3, 5)  # image 3 is a duplicate
    assert collect_round(device, 1)[0] == boxes
    assert sorted(collect_round(device, 2)[0]) == [1, 2, 5]
    write_images("a", 6, label=None)
    assert collect_round(device, 3)[0] == {}
    device = create_uav_node("a", "background_after_s = 0")
    assert collect_round(device, 3)[0] == {6: []}  # a round without images can be repeated


def test_label_file_is_not_read_within_settle_s(collect_round):
    device = create_uav_node("a", settle_s=30)
    write_images("a", 1, label="")
    boxes, warnings = collect_round(device, 1)
    assert boxes == {}
    assert "still being written" in warnings


def test_round_waits_only_until_its_images_have_arrived(collect_round):
    device = create_uav_node("a")
    write_images("a", 1, 2, 9)
    Path("a/inbox/images/009.png").write_bytes(b"no image")
    threading.Timer(0.2, write_images, ("a", 3)).start()
    start_s = time.monotonic()
    assert sorted(collect_round(device, 1, timeout_s=60)[0]) == [1, 2, 3]
    assert time.monotonic() - start_s < 20


def test_full_store_accepts_no_image_and_does_not_wait(collect_round):
    device = create_uav_node("a", top_level_keys="store_limit_mib = 0.001")
    write_images("a", 1)
    boxes, warnings = collect_round(device, 1, timeout_s=1e6)
    assert boxes == {}
    assert "raise store_limit_mib" in warnings


def test_teacher_boxes_are_normalised_by_the_image_size(monkeypatch, config):
    def detect_white_region(evaluator, images):
        batch = build_evaluation_batch(images, 64)
        rows, columns = torch.nonzero(batch["img"][0, 0] > 200).T
        corners = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        yield batch, [torch.tensor([[*corners, 0.9, 1], [*corners, 0.1, 0]])]

    monkeypatch.setattr(DetectorEvaluator, "detect_objects", detect_white_region)
    Path("teacher.pt").write_bytes(export_checkpoint(yolo11(CLASS_NAMES, "n"), 64))
    pixels = np.zeros((160, 256, 3), dtype=np.uint8)
    pixels[40:80, 128:224] = 255
    boxes = DetectionTeacher(Path("teacher.pt"), config("scenario=uav").train, 0.25).predict_boxes(pixels)
    np.testing.assert_allclose(boxes, [[1, 176 / 256, 60 / 160, 96 / 256, 40 / 160]])


@pytest.mark.parametrize(
    ("source_keys", "expected_message"),
    [
        ('classes = ["cat"]', r"uav.source.classes: none of the classes \['cat'\]"),
        ('teacher = "none.pt"', "uav.source.teacher: there is no checkpoint"),
        ('teacher = "t.pt"\nbackground_after_s = 1', "background_after_s is for label files"),
        ("colour = 1", "device.toml: uav.source.colour: there is no such key"),
    ],
)
def test_invalid_source_is_reported_with_its_key(collect_round, source_keys, expected_message):
    with pytest.raises(BadInputError, match=expected_message):
        collect_round(create_uav_node("a", source_keys), 1)


@pytest.mark.parametrize("name", ["../plan.json", "/plan.json", "..", "a/b", "a\n"])
def test_mission_file_name_cannot_escape_its_directory(name):
    flight = {"altitude_m": 1, "scan_speed_mps": 1, "samples": 1, "bandwidth_hz": 1}
    fields = {"architecture": {}, "classes": [], "flight": flight, "top_speed_mps": 1, "max_wait_s": 1, "digest": "0"}
    MissionPayload(files={"plan.json": ""}, **fields)
    with pytest.raises(ValidationError, match="files"):
        MissionPayload(files={name: ""}, **fields)


def test_example_device_file_is_valid():
    device = DeviceConfig.from_file(Path(__file__).parents[2] / "examples" / "uav-device.toml")
    assert UavNodeConfig.from_device_config(device).source.folder == device.directory / "inbox"


def write_thermal_image(node_name):
    cv2.imwrite(f"{node_name}/inbox/1.png", make_thermal_image(1))
    Path(node_name, "inbox/1.txt").write_text(f"0 {BOX}")


@pytest.mark.slow
def test_uav_scales_by_the_servers_range_and_its_teacher_by_its_own(training_log, monkeypatch):
    teacher_inputs = []

    def record_input(_, pixels):
        teacher_inputs.append(pixels)
        return np.array([[0, 0.5, 0.5, 0.2, 0.2]], np.float32)

    monkeypatch.setattr(DetectionTeacher, "predict_boxes", record_input)
    write_thermal_dataset("server")
    create_uav_node("node-0", 'teacher = "teacher.pt"')
    Path("node-0/teacher.pt").write_bytes(export_checkpoint(yolo11(["car"], "n"), 64, PixelRange(low=7500, high=8010)))
    write_thermal_image("node-0")
    overrides = [override for override in RUN_OVERRIDES if not override.startswith("data.")]
    FakeGrid(1).run_training(*overrides, "data=yolo", "data.root=server", SINGLE_UAV, "rounds=1")
    (image,) = training_log[0].values()
    assert image.pixels[CAR_PIXEL].tolist() == [194] * 3
    assert teacher_inputs[0][CAR_PIXEL].tolist() == [175] * 3


def test_16_bit_image_is_skipped_by_an_8_bit_run_and_ingested_by_a_later_one(collect_round, config):
    device = create_uav_node("a")
    write_images("a", 2)
    write_thermal_image("a")
    boxes, warnings = collect_round(device, 1)
    assert list(boxes) == [2]
    assert "1.png: the pixels are uint16, but the model has no pixel range" in warnings
    assert collect_round(device, 2) == ({}, "")

    source_config = UavNodeConfig.from_device_config(device).source
    labeller = BoxLabeller(source_config, CLASS_NAMES, config("scenario=uav").train)
    source = UavImageSource(source_config, labeller, 64, "later", PixelRange(low=7690, high=7900))
    with device.open_store() as store:
        source.collect_images(store, 1, 3, timeout_s=0)
        (image,) = StoredImages(store.select_samples("later", range(2), 0, lambda *_: True))
        assert image.read_pixels()[CAR_PIXEL].tolist() == [194] * 3
