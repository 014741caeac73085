"""The ServerApp that every engine runs."""

import sys
import threading
import time

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from strategies.common.gc_tuning import raise_gc_threshold
from strategies.coordination.flower_contract import is_ray_simulation_grid
from strategies.errors import RunError

_RAY_START_TIMEOUT_S = 600.0
_POLL_INTERVAL_S = 0.05

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    raise_gc_threshold()
    if is_ray_simulation_grid(grid):
        _wait_for_ray()
    from server_app.startup import start_run  # loads torch

    start_run(grid, context)


def _wait_for_ray() -> None:
    """Block until Flower's simulation has loaded the ClientApp and started Ray, which it does in another thread.

    The server must not work meanwhile: two threads that import one package can each see it partially initialised, and
    Ray forks, which deadlocks OpenBLAS during a matrix product.
    """
    deadline_s = time.monotonic() + _RAY_START_TIMEOUT_S
    while not _is_ray_initialised():
        if time.monotonic() > deadline_s or not threading.main_thread().is_alive():
            raise RunError("Ray did not start; Flower's log has the cause.")
        time.sleep(_POLL_INTERVAL_S)


def _is_ray_initialised() -> bool:
    """Query Ray without importing it. The other thread may not have imported it yet, or only partially."""
    is_initialized = getattr(sys.modules.get("ray"), "is_initialized", None)
    return is_initialized is not None and bool(is_initialized())
