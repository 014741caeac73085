"""The base classes and records of the messages: one request and one reply for each node and round.

In float32 both have the layout that Flower's wrappers and mods require: one ArrayRecord, which holds weights, and one
ConfigRecord. A reply also has one MetricRecord.
"""

import zlib
from typing import Any, Self, cast

import numpy as np
import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from learning.vector import Vector
from strategies.protocol.fingerprint import find_package_directory, get_code_fingerprint

Payload = NDArray[Any]  # a Vector, or encoded bytes
StateDict = dict[str, NDArray[Any]]

BODY_KEY = "body"  # the ConfigRecord of a request or a reply
STATE_REQUEST_KEY = "fedsense.state_request"  # in that record: a `StateRequest`, as JSON
HISTORIES_KEY = "fedsense.ledgers"  # in that record: the devices' sensing histories, as safetensors
CLIENT_STATE_KEY = "memory"  # a second ArrayRecord, which exists only with wire_bits below 32
RESIDUALS_KEY = "residuals"  # in that record: the devices' quantisation residuals
DISCOVERY_KEY = "roll_call"  # the ConfigRecord of the query that starts a deployed run, and of its reply
FLY_ACTION = "fly"  # the action of a UAV round's train messages

_RESYNC_KEY = "behind"  # the ConfigRecord that marks a reply as a resync request

# Flower's Array.numpy() rejects an unknown serialisation type, and quotes it in its TypeError.
_ENCODED_STYPE = "fedsense update encoded with wire_bits=16 or 8; wrappers and mods that read weights need wire_bits=32"


class MessageBody(BaseModel, frozen=True, extra="forbid", ser_json_inf_nan="constants"):
    """The typed fields of a message, which are sent as JSON beside its arrays."""

    def pack(self, arrays: ArrayRecord, config: ConfigRecord | None = None) -> RecordDict:
        """Build a message's content. The entries of `config`, such as Flower's `clipping_norm`, join the body's."""
        body = ConfigRecord({**(config or {}), **_describe_code(), "json": self.model_dump_json()})
        return RecordDict({BODY_KEY: body, "arrays": arrays})

    @classmethod
    def unpack(cls, content: RecordDict) -> tuple[Self, Payload]:
        """Return the body and the payload of the content that `pack` built."""
        body = cls.model_validate_json(str(content.config_records[BODY_KEY]["json"]))
        return body, from_record(content.array_records["arrays"])


class Request(MessageBody, frozen=True):
    """The server's instructions to a node for one round.

    In float32 the payload is the global weights. With fewer bits it is the encoded change of the reference model, or
    the full reference model for a node that must resync.
    """

    setup_json: str  # from which the node builds its workload
    run_token: str  # unique to a Strategy instance, so it changes when a run resumes
    round: int  # from 1
    checksum: int | None = None  # of the reference model after the payload is applied; None in float32
    run_id: str = ""  # of a deployed run; it stays the same when the run resumes
    missed: dict[int, int] = {}  # by absent device: the first round without its report

    def get_first_unreported_round(self, device: int) -> int:
        """Return the first round that the next report of `device` covers."""
        return self.missed.get(device, self.round)

    def count_unreported_rounds(self, device: int) -> int:
        """Return the number of rounds that the next report of `device` covers, including this one."""
        return self.round - self.get_first_unreported_round(device) + 1


class Report(BaseModel, frozen=True, extra="forbid", ser_json_inf_nan="constants"):
    """The result of one round on one device. The field names, also of subclasses, are keys in journal.jsonl."""

    device: int
    trained: int = 0  # the number of samples that it trained on
    train_loss: float = 0  # 0 if it did not train

    def copy_without_training(self) -> Self:
        """Return the report to record if the device's update is rejected."""
        return self.model_copy(update={"trained": 0, "train_loss": 0})


class Reply[ReportT: Report](MessageBody, frozen=True):
    """A node's reply to a `Request`, with one report for each device that it hosts."""

    reports: list[ReportT]
    notices: list[str] = Field(default=[], max_length=100)  # warnings for the fleet's operator

    def pack(self, arrays: ArrayRecord, config: ConfigRecord | None = None) -> RecordDict:
        """Build a reply's content, with the MetricRecord to which Flower's `adaptiveclipping_mod` adds `norm_bit`."""
        content = super().pack(arrays, config)
        content["metrics"] = MetricRecord()
        return content


class StateRequest(BaseModel, frozen=True, extra="forbid"):
    """Tells a node which client state to restore from a request, and which to return with its reply."""

    devices: list[int]
    run_token: str
    return_histories: bool  # the sensing histories
    return_residuals: bool


def to_record(vector: Payload) -> ArrayRecord:
    """Wrap `vector` as one flat array, which Flower transfers far faster than an array for each layer."""
    return ArrayRecord({"flat": Array(vector)})


def to_encoded_record(encoded: NDArray[np.uint8]) -> ArrayRecord:
    """Wrap codec output in a record that Flower's wrappers and mods cannot mistake for weights."""
    return ArrayRecord({"flat": Array("uint8", encoded.shape, _ENCODED_STYPE, encoded.tobytes())})


def from_record(record: ArrayRecord) -> Payload:
    """Return the array that `to_record` or `to_encoded_record` wrapped."""
    array = record["flat"]
    if array.stype == _ENCODED_STYPE:
        return np.frombuffer(array.data, dtype=np.uint8)
    return array.numpy()


def to_state_record(state: StateDict) -> ArrayRecord:
    return ArrayRecord({name: Array(values) for name, values in state.items()})


def from_state_record(record: ArrayRecord) -> StateDict:
    return {name: array.numpy() for name, array in record.items()}


def write_histories(content: RecordDict, histories: StateDict) -> None:
    """Store `histories` in the ConfigRecord, since Flower's wrappers would clip a second ArrayRecord as weights."""
    contiguous = {name: np.ascontiguousarray(rows) for name, rows in histories.items()}
    content.config_records[BODY_KEY][HISTORIES_KEY] = safetensors.numpy.save(contiguous)


def read_histories(content: RecordDict) -> StateDict | None:
    """Return the histories that `write_histories` stored, or None. Raise ValueError if they cannot be parsed."""
    serialised = content.config_records[BODY_KEY].get(HISTORIES_KEY)
    if serialised is None:
        return None
    try:
        return safetensors.numpy.load(cast(bytes, serialised))
    except safetensors.SafetensorError as error:
        raise ValueError(f"{HISTORIES_KEY} is not valid safetensors data: {error}") from error


def compute_checksum(reference: Vector) -> int:
    """Return the CRC-32 with which a node verifies that its reference model equals the server's."""
    return zlib.crc32(reference.data)


def build_resync_request() -> RecordDict:
    """Build the reply of a node that lacks the reference model to which the server's encoded change applies."""
    content = build_fingerprint_content()
    content[_RESYNC_KEY] = ConfigRecord({"needs": "the full model"})
    content["arrays"] = to_encoded_record(np.empty(0, dtype=np.uint8))  # so that a wrapper rejects this reply too
    return content


def is_resync_request(content: RecordDict) -> bool:
    return _RESYNC_KEY in content


def build_fingerprint_content() -> RecordDict:
    """Build the content of a message without a `MessageBody`, which identifies the sender's code.

    Its keys must never change, since different versions identify each other by them.
    """
    return RecordDict({"code": ConfigRecord({**_describe_code()})})


def describe_code_mismatch(content: RecordDict) -> str | None:
    """Describe the sender's code, or return None if it has this process's fingerprint."""
    record = content.config_records.get("code") or content.config_records.get(BODY_KEY, ConfigRecord())
    if record.get("fingerprint") == get_code_fingerprint():
        return None
    if "fingerprint" not in record:
        return "without a fingerprint"
    return f"{record['fingerprint']!s} in {record.get('folder')!s}"


def _describe_code() -> dict[str, str]:
    return {"fingerprint": get_code_fingerprint(), "folder": str(find_package_directory("client_app").parent)}
