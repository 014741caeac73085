"""The request and the reply of a node that hosts sensing devices."""

from typing import Self

from pydantic import BaseModel, Field

from sensing.measurement import Measurement
from sensing.policy import Choice
from strategies.protocol.messages import Reply, Report, Request
from strategies.protocol.node_capabilities import InputSchema

MAX_DIAGNOSTICS_SAMPLES = 64  # per device


class TrainRequest(Request, frozen=True):
    """Tells each device of a node what to sense, and whether to train."""

    choices: dict[int, Choice]  # by device
    unselected_devices: list[int] = Field(default=[])  # the devices that sense but do not train in this round
    measure: bool = False  # whether the devices report a Measurement
    compute_diagnostics: bool = False  # whether they report GradientDiagnostics and a Measurement
    input_schema: InputSchema | None = None  # only for a real device


class GradientDiagnostics(BaseModel, frozen=True, extra="forbid", ser_json_inf_nan="constants"):
    """The statistics that the convergence bound needs beyond a Measurement, from a subset of a device's samples."""

    loss: float
    sketches: list[list[float]]  # of the mean gradient of each half of the subset
    smoothness: float
    top_sensitivity: float  # the largest eigenvalue of G


class DeviceReport(Report, frozen=True):
    """The result of one round on a sensing device.

    A real device reports all that it has sensed since its last report, which may be fewer samples than requested.
    """

    choice: Choice
    stored: int  # the number of samples that it stores, D_{n,t}
    energy_j: float
    energy_measured: bool = False  # whether `energy_j` is from a power monitor, and not from the model
    model_labelled: int = 0  # the number of the new samples that a model labelled
    measurement: Measurement | None = None
    survey: GradientDiagnostics | None = None

    def copy_without_training(self) -> Self:
        return super().copy_without_training().model_copy(update={"measurement": None, "survey": None})


class TrainReply(Reply[DeviceReport], frozen=True):
    """Its payload is the mean of the devices' trained weights, weighted by `stored`, or each one's encoded update."""
