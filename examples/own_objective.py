"""PYTHONPATH=examples fedsense run --config-dir examples/conf objective=own"""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from learning.objectives import Objective


@dataclass
class SmoothedLabels(Objective):
    """Cross-entropy with label smoothing: a fraction `smoothing` of each label is spread over all classes."""

    smoothing: float

    def __call__(
        self, logits: Tensor, labels: Tensor, weights: Mapping[str, Tensor], start: Mapping[str, Tensor]
    ) -> Tensor:
        """Return the loss of one batch. A regulariser would compare `weights` with the round's `start` weights."""
        label_loss = F.cross_entropy(logits, labels)
        uniform_loss = -logits.log_softmax(1).mean()
        return (1 - self.smoothing) * label_loss + self.smoothing * uniform_loss
