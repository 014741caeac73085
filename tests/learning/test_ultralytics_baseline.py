import pytest
import torch

from learning.detection import ultralytics_baseline, ultralytics_patches
from learning.detection.scenes import scenes
from learning.training.torch_runtime import select_torch_device


@pytest.mark.slow
@pytest.mark.usefixtures("two_threads")
def test_baseline_uses_its_default_precision_and_restores_torch_settings(monkeypatch, tmp_path):
    data_file = ultralytics_baseline.write_yolo_dataset(scenes(train=4, held_out=2), tmp_path)
    torch_device = select_torch_device("auto")
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    trainers = []
    monkeypatch.setattr("ultralytics.utils.callbacks.add_integration_callbacks", trainers.append)

    checkpoint = ultralytics_baseline.train_detector(
        "yolo11n.yaml", data_file, torch_device, use_all_threads=False, epochs=1, imgsz=64, workers=0
    )
    ultralytics_baseline.compute_map50(checkpoint, data_file, torch_device, "test")

    assert trainers[0].amp == (torch_device.type == "cuda")
    assert torch.get_num_threads() == 2
    assert torch.backends.cudnn.deterministic
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 8, 1, 1)])
def test_musgd_step_in_float32_matches_the_step_in_bfloat16(monkeypatch, shape):
    from ultralytics.optim.muon import muon_update  # after learning.detection, which imports Ultralytics offline

    gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0))

    def compute_step(has_bfloat16):
        monkeypatch.setattr(ultralytics_patches, "has_bfloat16", lambda _: has_bfloat16)
        return muon_update(gradient.clone(), torch.zeros(shape))

    bfloat16_step = compute_step(has_bfloat16=True)
    float32_step = compute_step(has_bfloat16=False)
    assert torch.equal(bfloat16_step, bfloat16_step.bfloat16().float())
    assert not torch.equal(float32_step, float32_step.bfloat16().float())
    assert (bfloat16_step - float32_step).norm() < 0.05 * bfloat16_step.norm()
