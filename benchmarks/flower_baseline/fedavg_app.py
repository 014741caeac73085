"""The Flower baseline: one node for each device, and Flower's own FedAvg."""

import time
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch.nn import functional as F

from benchmarks.baseline_workload import (
    BATCH_SIZE,
    DEVICE_COUNT,
    LEARNING_RATE,
    DataConfig,
    compute_accuracy,
    draw_round_samples,
    write_result,
)
from learning.models import lenet5

client = ClientApp()
server = ServerApp()


def _get_data_config(context: Context) -> DataConfig:
    config = context.run_config
    return DataConfig(str(config["mnist-root"]), str(config["partition"]), int(config["seed"]))


@client.train()
def train_device(message: Message, context: Context) -> Message:
    model = lenet5()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimiser = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    inputs, labels = draw_round_samples(int(context.node_config["partition-id"]), _get_data_config(context))
    for batch, batch_labels in zip(inputs.split(BATCH_SIZE), labels.split(BATCH_SIZE), strict=True):
        optimiser.zero_grad()
        F.cross_entropy(model(batch), batch_labels).backward()
        optimiser.step()
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(labels)})}
    return Message(RecordDict(content), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    round_count = int(context.run_config["rounds"])
    evaluation_interval = int(context.run_config["eval-every"])
    data_config = _get_data_config(context)
    torch.manual_seed(data_config.seed)
    model = lenet5()
    round_ends_s = []

    def record_round(round_number: int, arrays: ArrayRecord) -> MetricRecord | None:
        """Record the time, and evaluate if it is due. `write_result` evaluates the last round."""
        if round_number == 0:  # Flower also calls this before training
            return None
        round_ends_s.append(time.perf_counter())
        if not evaluation_interval or round_number % evaluation_interval or round_number == round_count:
            return None
        model.load_state_dict(arrays.to_torch_state_dict())
        return MetricRecord({"accuracy": compute_accuracy(model, data_config)})

    strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=DEVICE_COUNT, min_available_nodes=DEVICE_COUNT)
    result = strategy.start(grid, ArrayRecord(model.state_dict()), num_rounds=round_count, evaluate_fn=record_round)
    model.load_state_dict(result.arrays.to_torch_state_dict())
    write_result(Path(str(context.run_config["result-file"])), round_ends_s, model, data_config)
