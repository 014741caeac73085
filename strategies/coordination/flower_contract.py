"""Every behaviour of Flower that the server relies on and that is not part of Flower's public API.

tests/strategies/test_flower_contract.py checks each one against the installed Flower. The ServerApp imports this module
before Ray has started, so it must not load torch.
"""

import re
import sys
from typing import cast

from flwr.app import ConfigRecord, Error
from flwr.serverapp import Grid

from strategies.errors import BadInputError, RunError

_GRID_MODULE = "flwr.superlink.grid"
_CLIPPING_NORM_KEY = "clipping_norm"  # Flower's client-side clipping wrappers add it to the train config

# Flower transmits a ClientApp's exception only as text: "<class 'module.Name'>:<'message'>".
_EXCEPTION_PATTERN = re.compile(r"(?P<type><class '(?:\w+\.)*(?P<name>\w+)'>):<'(?P<message>.*)'>", re.DOTALL)
_USER_ERROR_TYPES = (str(RunError), str(BadInputError))  # their messages are complete without the type's name


def is_deployment_grid(grid: Grid) -> bool:
    """Return whether `grid` connects to SuperNodes. Flower has no public way to tell it from a simulation's."""
    grid_module = sys.modules.get(_GRID_MODULE)  # loaded if Flower created the Grid; importing it takes a second
    return grid_module is not None and isinstance(grid, grid_module.HttpGrid)


def is_ray_simulation_grid(grid: Grid) -> bool:
    """Return whether `grid` belongs to Flower's simulation engine, which runs its nodes on Ray."""
    grid_module = sys.modules.get(_GRID_MODULE)
    return grid_module is not None and isinstance(grid, grid_module.InMemoryGrid)


def format_client_error(error: Error) -> str:
    """Return the message for users about an error reply."""
    reason = error.reason or "the error reply has no reason"
    match = _EXCEPTION_PATTERN.fullmatch(reason)
    if match is None:
        return reason
    if match["type"] in _USER_ERROR_TYPES:
        return match["message"]
    return f"{match['name']}: {match['message']}"


def read_clipping_norm(train_config: ConfigRecord) -> float | None:
    """Return the L2 norm to which nodes must clip their updates, or None without a client-side clipping wrapper."""
    return cast(float | None, train_config.get(_CLIPPING_NORM_KEY))
