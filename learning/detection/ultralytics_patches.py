"""Every monkeypatch of Ultralytics, each with the reason why no public option replaces it.

They affect only `YOLO.train` and `YOLO.val`, so only `ultralytics_baseline` applies them. Check them after an upgrade.
"""

import torch
import ultralytics.data.utils
import ultralytics.engine.trainer
import ultralytics.optim.muon
import ultralytics.utils.callbacks

from learning.detection.optimisers import orthogonalise_matrices
from learning.training.torch_runtime import has_bfloat16

_orthogonalise_in_bfloat16 = ultralytics.optim.muon.zeropower_via_newtonschulz5


def apply_patches() -> None:
    """Patch Ultralytics for the rest of the process."""
    # Loading a dataset downloads a font, even with `plots=False`.
    ultralytics.data.utils.check_font = lambda font: None

    # The integrations report to online services. The public switches, `ultralytics.settings`, are saved to the user's
    # own settings file.
    ultralytics.utils.callbacks.add_integration_callbacks = lambda trainer: None

    # The check of mixed precision downloads a model. `amp=False` skips it, but would slow the baseline down on a GPU.
    ultralytics.engine.trainer.check_amp = lambda model: next(model.parameters()).is_cuda

    # MuSGD has no option for its precision. Where its bfloat16 is emulated, an epoch takes twenty times as long.
    ultralytics.optim.muon.zeropower_via_newtonschulz5 = _orthogonalise_in_supported_dtype


def _orthogonalise_in_supported_dtype(matrices: torch.Tensor) -> torch.Tensor:
    if has_bfloat16(matrices.device):
        return torch.as_tensor(_orthogonalise_in_bfloat16(matrices))
    return orthogonalise_matrices(matrices)
