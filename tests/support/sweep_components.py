"""Job components that log their process, crash or hang."""

import os
import signal
import time
from pathlib import Path

from learning.objectives import Objective
from learning.server_updates import ServerUpdate


def build_logging_objective(mode="normal"):
    """Append the process ID and thread count to the file `processes`, and return the plain objective."""
    import torch

    if mode == "crash" and not Path("disable_crash").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    with Path("processes").open("a") as file:
        print(os.getpid(), torch.get_num_threads(), file=file)
    return Objective()


class HangsInRoundTwo(ServerUpdate):
    """Blocks in round 2 while a file named `hang` exists."""

    round_count = 0

    def step(self, update):
        self.round_count += 1
        while self.round_count == 2 and Path("hang").exists():
            Path("hanging").touch()
            time.sleep(0.05)
        return update
