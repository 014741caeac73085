"""The engines that run the ServerApp and the ClientApp: in this process, or in a Flower simulation."""

from pathlib import Path

from fedsense.engines.flower import run_on_flower
from fedsense.engines.local import run_locally
from server_app.config.run_config import RunConfig
from strategies.errors import BadInputError


def run_on_engine(config: RunConfig) -> Path:
    """Train on the engine that `config` selects, and return the run directory."""
    if config.engine == "flower":
        return run_on_flower(config)
    if config.ray_address and not config.resume:
        raise BadInputError("ray_address: a Ray cluster needs engine=flower")
    return run_locally(config)
