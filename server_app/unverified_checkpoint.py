"""Plausibility checks for checkpoints of earlier versions, which have neither a checksum nor input fingerprints."""

from pathlib import Path

import numpy as np

from learning.vector import Vector
from server_app.checkpoint import WEIGHTS_KEY, Checkpoint, make_damage_error
from server_app.tasks.base import Task

_BLOCK_SIZE = 64  # weights
_SCORE_TOLERANCE = 0.02  # another processor or thread count may change a few predictions


def check_plausibility(file: Path, checkpoint: Checkpoint, task: Task, initial_weights: Vector) -> None:
    """Raise ValueError if the weights have a zeroed block, or no longer give the score that was recorded for them."""
    weights = checkpoint.arrays[WEIGHTS_KEY]
    is_zeroed = (weights == 0) & (initial_weights != 0)
    block_count = len(is_zeroed) // _BLOCK_SIZE
    if is_zeroed[: block_count * _BLOCK_SIZE].reshape(block_count, _BLOCK_SIZE).all(axis=1).any():
        raise make_damage_error(file, "a block of its weights is zero")
    if not np.isfinite(weights).all():
        raise make_damage_error(file, "some of its weights are not finite")
    if task.metric_name not in checkpoint.record:
        return
    recorded_score = checkpoint.record[task.metric_name]
    score = task.evaluate_model(weights)
    if abs(score - recorded_score) > _SCORE_TOLERANCE:
        raise ValueError(
            f"the model in {file} had {task.metric_name} {recorded_score:.4f}, but now has {score:.4f}: the data have "
            "changed, or the file is damaged. Restore them, or start a new run"
        )
