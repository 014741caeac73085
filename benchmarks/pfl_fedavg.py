"""Federated averaging in pfl-research. Usage: python -m benchmarks.pfl_fedavg ROUNDS RESULT_FILE"""

import sys
import time
from pathlib import Path
from typing import Any

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset, get_user_sampler
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from torch.nn import functional as F

from benchmarks.baseline_workload import (
    BATCH_SIZE,
    DEVICE_COUNT,
    LEARNING_RATE,
    LOCAL_STEPS,
    draw_round_samples,
    write_result,
)
from learning.models import lenet5


class RoundTimer(TrainingProcessCallback):
    def __init__(self) -> None:
        self.round_ends_s: list[float] = []

    def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
        self.round_ends_s.append(time.perf_counter())
        return False, Metrics()


def main(round_count: int, result_file: Path) -> None:
    network = lenet5()
    network.loss = lambda inputs, labels: F.cross_entropy(network(inputs), labels)
    network.metrics = lambda inputs, labels: {}
    users = FederatedDataset(
        lambda device: Dataset(draw_round_samples(device)),
        get_user_sampler("minimize_reuse", list(range(DEVICE_COUNT))),
    )
    timer = RoundTimer()
    FederatedAveraging().run(
        algorithm_params=NNAlgorithmParams(
            central_num_iterations=round_count,
            evaluation_frequency=round_count,
            train_cohort_size=DEVICE_COUNT,
            val_cohort_size=0,
        ),
        backend=SimulatedBackend(users, users),
        model=PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0)),
        model_train_params=NNTrainHyperParams(
            local_learning_rate=LEARNING_RATE,
            local_num_epochs=None,
            local_num_steps=LOCAL_STEPS,
            local_batch_size=BATCH_SIZE,
        ),
        model_eval_params=NNEvalHyperParams(local_batch_size=None),
        callbacks=[timer],
        send_metrics_to_platform=False,
    )
    write_result(result_file, timer.round_ends_s, network)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
