import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from learning.detection.data_loader import iterate_training_batches
from learning.detection.dataset import AnnotatedImage
from learning.detection.detector import export_checkpoint, get_architecture_name, yolo11
from learning.detection.evaluation import DetectorEvaluator, get_ground_truth
from learning.detection.optimisers import LocalOptimiser, orthogonalise_matrices
from learning.detection.scenes import scenes
from learning.detection.teacher import DetectionTeacher
from learning.detection.training import DetectorTrainer
from learning.weights import flatten_state


@pytest.fixture
def build_settings(config):
    return lambda *overrides: config("scenario=uav", "train.image_size=64", *overrides).train


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return yolo11(["vehicle", "tent", "solar panel"], "n")


def build_white_box_image(height, width):
    """Return a black image with one white box of class 1."""
    pixels = np.zeros((height, width, 3), dtype=np.uint8)
    pixels[height // 4 : height // 2, width // 2 : 3 * width // 4] = 255
    return AnnotatedImage("box", np.array([[1, 0.625, 0.375, 0.25, 0.25]], dtype=np.float32), lambda: pixels)


def write_checkpoint(file_name, model, image_size=64):
    file = Path(file_name)
    file.write_bytes(export_checkpoint(model, image_size))
    return file


@pytest.mark.parametrize(("mosaic", "expected_shape"), [(0, (96, 128)), (1, (128, 128))])
def test_augmentation_moves_boxes_with_their_objects(build_settings, mosaic, expected_shape):
    augmentation = build_settings(f"train.augment.mosaic={mosaic}", "train.augment.hsv_v=0").augment
    images = [build_white_box_image(300, 400)] * 13
    batches = list(iterate_training_batches(images, 128, 8, augmentation, np.random.default_rng(0)))
    assert [tuple(batch["img"].shape) for batch in batches] == [(7, 3, *expected_shape), (6, 3, *expected_shape)]
    assert len(batches[0]["cls"]) >= 7
    for index, pixels in enumerate(batches[0]["img"]):
        for x1, y1, x2, y2, class_id in get_ground_truth(batches[0], index).round().int().tolist():
            assert class_id == 1
            assert pixels[:, y1:y2, x1:x2].float().mean() > 200


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["muon", "adamw", "sgd"])
@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
@pytest.mark.usefixtures("two_threads")
def test_epoch_updates_the_weights_and_depends_only_on_its_arguments(model, build_settings, optimiser, device_type):
    if device_type == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA GPU")
    trainer = DetectorTrainer(model, build_settings(f"train.optimiser={optimiser}", f"train.processor={device_type}"))
    initial_weights = flatten_state(model).numpy()
    images = [build_white_box_image(64, 64)] * 16
    global_rng_state = random.getstate()

    first = trainer.train_epoch(initial_weights, images, (0.1, 0.2), np.random.default_rng(0))
    trainer.train_epoch(initial_weights + first.update, images, (0.2, 0.3), np.random.default_rng(1))
    repeated = trainer.train_epoch(initial_weights, images, (0.1, 0.2), np.random.default_rng(0))

    assert np.isfinite(first.update).all()
    assert np.count_nonzero(first.update) > 0.7 * len(initial_weights)
    if device_type == "cpu":
        assert np.array_equal(first.update, repeated.update)
    assert random.getstate() == global_rng_state


def test_teacher_gives_each_object_only_its_most_confident_class(model, build_settings, monkeypatch):
    teacher = DetectionTeacher(write_checkpoint("teacher.pt", model), build_settings(), min_confidence=0.25)
    anchors = [  # centre and size in the padded image of 96 px, then each class's confidence
        [32, 32, 16, 16, 0.6, 0.9, 0.0],
        [33, 32, 16, 16, 0.7, 0.3, 0.0],  # the same object, from a neighbouring anchor
        [64, 64, 16, 16, 0.4, 0.0, 0.5],
    ]
    monkeypatch.setattr(type(model), "forward", lambda *_: torch.tensor(anchors).T[None])
    boxes = teacher.predict_boxes(build_white_box_image(64, 64).read_pixels())
    np.testing.assert_allclose(boxes, [[1, 0.25, 0.25, 0.25, 0.25], [2, 0.75, 0.75, 0.25, 0.25]])


@pytest.mark.slow
def test_importing_ultralytics_does_not_limit_torch_or_subprocesses_to_one_thread(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    script = """
import os, learning.detection, psutil, torch
assert "OMP_NUM_THREADS" not in os.environ
assert torch.get_num_threads() > 1 or psutil.cpu_count(logical=False) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_learning_rate_schedule_continues_across_rounds(model, build_settings, monkeypatch):
    learning_rates = []
    monkeypatch.setattr(LocalOptimiser, "step", lambda _, learning_rate: learning_rates.append(learning_rate))
    settings = build_settings("train.batch_size=1", "train.learning_rate=6", "train.warmup_share=0.25")
    trainer = DetectorTrainer(model, settings)
    images = scenes(train=2, held_out=1, size_px=64).train
    for progress in ((0, 0.5), (0.5, 1)):
        trainer.train_epoch(flatten_state(model).numpy(), images, progress, np.random.default_rng(0))
    assert learning_rates == pytest.approx([3, 5, 3, 1])


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalisation_preserves_the_singular_vectors(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left_vectors, _, right_vectors = torch.linalg.svd(matrix, full_matrices=False)
    result, _ = orthogonalise_matrices(torch.stack([matrix, 100 * matrix.flip(0)]))
    projected = left_vectors.T @ result @ right_vectors.T
    singular_values = projected.diag()
    torch.testing.assert_close(projected, torch.diag(singular_values), atol=1e-4, rtol=0)
    assert 0.65 < singular_values.min() < singular_values.max() < 1.2


def test_mean_confidence_uses_the_best_match_of_each_object_or_zero(model, build_settings, monkeypatch):
    detect_objects = DetectorEvaluator.detect_objects

    def detect_fake_objects(self, images, **options):
        ((batch, _),) = detect_objects(self, images, **options)
        box = get_ground_truth(batch, 0)[0, :4].tolist()
        first_image_detections = [
            [*box, 0.9, 0],  # wrong class
            [*box, 0.6, 1],
            [*box, 0.3, 1],
            [0, 0, 5, 5, 0.8, 1],  # wrong position
        ]
        yield batch, [torch.tensor(first_image_detections), torch.zeros(0, 6)]

    monkeypatch.setattr(DetectorEvaluator, "detect_objects", detect_fake_objects)
    evaluator = DetectorEvaluator(model, build_settings())
    assert evaluator.compute_mean_confidence([build_white_box_image(48, 64)] * 2) == pytest.approx((0.6 + 0) / 2)


def test_checkpoint_determines_the_model_size_and_keeps_matching_classes():
    pretrained = yolo11([*map(str, range(78)), "Tent", "kite"], "n")  # its head is wider than one built for 2 classes
    loaded = yolo11(["pond", "tent"], "x", write_checkpoint("Anna's.pt", pretrained, image_size=96))
    assert get_architecture_name(loaded) == "yolo11n"

    loaded_state = loaded.state_dict()
    pretrained_state = pretrained.state_dict()
    output_names = [name for name in loaded_state if loaded_state[name].shape != pretrained_state[name].shape]
    assert len(output_names) == 6
    for name, tensor in loaded_state.items():
        if name in output_names:
            assert torch.equal(tensor[1], pretrained_state[name][78]), name
        else:
            assert torch.equal(tensor, pretrained_state[name]), name


def test_checkpoint_matches_numeric_class_names():
    def get_output_weights(model):
        return model.model[-1].cv3[0][-1].weight

    pretrained = yolo11(["0", "1", "10", "2"], "n")
    loaded = yolo11(["0", "1", "2"], "n", write_checkpoint("digits.pt", pretrained))
    assert torch.equal(get_output_weights(loaded), get_output_weights(pretrained)[[0, 1, 3]])


class CreatesFileWhenUnpickled:
    def __reduce__(self):
        return open, ("executed", "w")


@pytest.mark.slow
def test_invalid_checkpoints_are_rejected_without_download_or_code_execution():
    torch.save({"model": CreatesFileWhenUnpickled()}, "code.pt")
    torch.save({"model": torch.nn.Conv2d(1, 1, 1)}, "convolution.pt")
    Path("pickle.pt").write_bytes(pickle.dumps(CreatesFileWhenUnpickled(), protocol=2))
    write_checkpoint("fused.pt", yolo11(["a"], "n").fuse(verbose=False))

    model_with_code = yolo11(["a"], "n")
    model_with_code.yaml["activation"] = "open('executed', 'w')"
    write_checkpoint("activation.pt", model_with_code)

    greyscale_model = yolo11(["a"], "n")
    greyscale_model.model[0].conv = torch.nn.Conv2d(1, 16, 3, bias=False)
    write_checkpoint("greyscale.pt", greyscale_model)

    expected_errors = {
        "activation.pt": "no YOLO11",
        "greyscale.pt": "no YOLO11",
        "yolo11n.pt": "nothing is downloaded",
        "code.pt": "not an",
        "pickle.pt": "not an",
        "convolution.pt": "no YOLO11",
        "fused.pt": "fused for",
    }
    for file_name, expected_error in expected_errors.items():
        with pytest.raises((ValueError, FileNotFoundError), match=f"{file_name}.*{expected_error}"):
            yolo11(["a"], "n", file_name)
    assert not Path("executed").exists()
