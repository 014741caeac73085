"""PYTHONPATH=examples fedsense run --config-dir examples/conf server=own"""

from learning.server_updates import ServerUpdate, Vector


class Momentum(ServerUpdate):
    """Federated averaging with server momentum (FedAvgM). Numeric attributes are saved in checkpoints."""

    def __init__(self, momentum: float) -> None:
        self.momentum = momentum
        self.velocity = 0.0

    def step(self, update: Vector) -> Vector:
        """Return the change to the global weights, given the weighted mean of the devices' updates."""
        self.velocity = self.momentum * self.velocity + update
        return self.velocity
