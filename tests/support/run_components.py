"""Run components that diverge or block in a given round, or log their Ray resources."""

import sys
import time
from pathlib import Path

import numpy as np

from learning.objectives import Objective
from learning.server_updates import ServerUpdate
from server_app.output.directory import STOP_FILE


class DivergesInRoundTwo(ServerUpdate):
    round_count = 0

    def step(self, update):
        self.round_count += 1
        return update if self.round_count < 2 else np.full_like(update, np.nan)


class WaitsForStop(ServerUpdate):
    """In round `round_number`, creates `waiting` beside `directory` and blocks until the run is asked to stop."""

    round_count = 0

    def __init__(self, directory, round_number):
        self.directory = Path(directory)
        self.round_number = round_number

    def step(self, update):
        self.round_count += 1
        if self.round_count == self.round_number:
            self.directory.with_name("waiting").touch()
            while not (self.directory / STOP_FILE).exists():
                time.sleep(0.05)
        return update


def build_resource_logging_objective(file):
    """Return the plain objective. In a Ray worker, first append its cluster address and resources to `file`."""
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized() and ray.get_runtime_context().get_actor_id():
        context = ray.get_runtime_context()
        resources = context.get_assigned_resources()
        with Path(file).open("a") as log:
            print(context.gcs_address, "CPU", resources["CPU"], "GPU", resources["GPU"], file=log)
    return Objective()
