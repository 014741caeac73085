"""The request and the reply of a node that hosts UAVs."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from learning.images.pixel_range import PixelRange
from sensing.policy import Choice
from strategies.protocol.messages import Reply, Report, Request
from uav.physics.camera import CameraView
from uav.plan import UavPlan

FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=200)]  # excludes path separators and ".."


class FlightAssignment(BaseModel, frozen=True, extra="forbid"):
    """A UAV's flight and workload, and the camera view that results from the flight."""

    altitude_m: float
    scan_speed_mps: float
    samples: int  # images per round, M_k
    probability: float  # that the UAV trains in a round: p_s, or 1 under the accumulate schedule
    view: CameraView


class SampleWindow(BaseModel, frozen=True, extra="forbid"):
    """The range of a UAV's image stream that its latest complete sweep captured, or that it has stored."""

    first: int  # the stream index of the sweep's first image
    size: int  # the number of images in the sweep
    offset: int  # the index in the sweep at which the round's images start; they wrap around at `size`


class CapturePlan(BaseModel, frozen=True, extra="forbid"):
    """The planned totals of a UAV's flight under the accumulate schedule."""

    image_count: int  # stored by the last landing
    flight_time_s: float  # from the start of the mission to the last landing


class MissionPayload(BaseModel, frozen=True, extra="forbid"):
    """The model's architecture and the mission files, for a real UAV, which lacks the server's data and files."""

    architecture: dict[str, Any]
    classes: list[str]  # in the order of the model's outputs
    pixel_range: PixelRange | None = None  # of 16-bit or float images; None if the server's are 8-bit
    flight: UavPlan
    capture_plan: CapturePlan | None = None  # only under the accumulate schedule
    top_speed_mps: float  # the maximum of any leg, including the return to the home position
    max_wait_s: float  # the timeout for images, which leaves time to reply before the server's deadline
    digest: FileName  # a hash of all its files
    files: dict[FileName, str]  # their text by name; empty once the node has reported that it stores them


class FlyRequest(Request, frozen=True):
    """Tells each UAV of a node how to fly, and which images to train on."""

    rounds: int  # of the whole run
    assignments: dict[int, FlightAssignment]  # by UAV
    sample_windows: dict[int, SampleWindow]  # by UAV
    accumulates: bool = False  # whether each window is all the stored images, which a round reshuffles for each epoch
    choices: dict[int, list[Choice]] = Field(default_factory=dict)  # by UAV: how its stored images are sensed, in order
    mission_payload: MissionPayload | None = None  # only for a real UAV, which is the only device of its node


class UavReport(Report, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The result of one round on a UAV. `trained` is 0 if its sensing failed. Only a real UAV sets the fields below."""

    stored: int = 0  # the number of images that it keeps for this run, if the request `accumulates`
    arrived: int = 0  # the number of new images, including those of rounds that the server has no report of
    model_labelled: int = 0  # the number of those that a model labelled
    # Its key in journal.jsonl and in replies is "briefed".
    has_mission_files: bool = Field(default=False, validation_alias="briefed", serialization_alias="briefed")


class FlyReply(Reply[UavReport], frozen=True):
    """Its payload is the mean of the UAVs' trained weights, weighted by `trained`, or each one's encoded update."""
