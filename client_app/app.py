"""The ClientApp that every engine runs: its message handlers, and the choice between real and simulated devices.

A deployed node starts a process for each message, so modules that load torch are imported only when a round needs them.
"""

from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod

from client_app import mods
from client_app.compression import ModelUpdates, process_request
from learning.vector import Vector
from strategies.errors import RunError
from strategies.protocol.messages import DISCOVERY_KEY, FLY_ACTION, MessageBody, Payload, build_fingerprint_content
from strategies.protocol.node_capabilities import DEVICE_KEY, NodeCapabilities
from strategies.protocol.sensing_messages import TrainRequest

if TYPE_CHECKING:
    from client_app.device.config import DeviceConfig
    from learning.quantisation import Codec
    from strategies.protocol.uav_messages import FlyRequest

app = ClientApp(mods=[mods.tune_gc_mod, mods.check_fingerprint_mod])
_ROUND_MODS: list[Mod] = [mods.lock_round_mod, mods.persist_state_mod, mods.sync_state_mod]


class Client(Protocol):
    """Runs the rounds of one node. `SensingClient` and `UavClient` implement it."""

    codec: "Codec | None"  # None with wire_bits=32

    def run_round(self, request: Any, weights: Vector, state: RecordDict) -> tuple[MessageBody, ModelUpdates]: ...


@app.query(mods=[mods.lock_round_mod])
def report_capabilities(message: Message, context: Context) -> Message:
    """Answer the discovery query with which a deployed run starts."""
    node_name = str(message.content.config_records[DISCOVERY_KEY]["name"])
    device_config = _load_device_config(context)
    capabilities = device_config.get_capabilities(node_name) if device_config else NodeCapabilities(name=node_name)
    content = build_fingerprint_content()
    content[DISCOVERY_KEY] = ConfigRecord({"json": capabilities.model_dump_json()})
    return Message(content, reply_to=message)


@app.train(mods=_ROUND_MODS)
def handle_sensing_round(message: Message, context: Context) -> Message:
    request, payload = TrainRequest.unpack(message.content)
    return Message(_run_round(request, payload, context), reply_to=message)


@app.train(FLY_ACTION, mods=_ROUND_MODS)
def handle_uav_round(message: Message, context: Context) -> Message:
    from strategies.protocol.uav_messages import FlyRequest

    request, payload = FlyRequest.unpack(message.content)
    return Message(_run_round(request, payload, context), reply_to=message)


def _run_round(request: "TrainRequest | FlyRequest", payload: Payload, context: Context) -> RecordDict:
    """Decode the weights, let the node's client sense, store and train, and return the reply's content."""
    client = _select_client(request, _load_device_config(context))
    run_round = partial(client.run_round, request, state=context.state)
    return process_request(request, payload, run_round, client.codec, context.state)


def _select_client(request: "TrainRequest | FlyRequest", device_config: "DeviceConfig | None") -> Client:
    """Return a real client on a node that has a device.toml, and a simulated one on any other.

    The request must agree, so that simulated samples are never recorded as real ones, or real ones as simulated. Only a
    request for a real device has an `input_schema` or a `mission_payload`.
    """
    if isinstance(request, TrainRequest):
        if not device_config and not request.input_schema:
            return _load_simulated_sensing_client(request.setup_json, request.run_token)
        if device_config and request.input_schema:
            from client_app.device.sensing_client import RealSensingClient

            return RealSensingClient(device_config, request.input_schema, request.setup_json)
    else:
        if not device_config and not request.mission_payload:
            return _load_simulated_uav_client(request.setup_json, request.run_token)
        if device_config and request.mission_payload:
            from client_app.device.uav_client import RealUavClient

            return RealUavClient(device_config, request.mission_payload, request.setup_json)
    change = "added" if device_config else "removed"
    raise RunError(f"The node's device.toml was {change} after the run started.")


def _load_device_config(context: Context) -> "DeviceConfig | None":
    if DEVICE_KEY not in context.node_config:
        return None
    from client_app.device.config import DeviceConfig

    return DeviceConfig.from_file(Path(str(context.node_config[DEVICE_KEY])))


@lru_cache(maxsize=1)
def _load_simulated_sensing_client(setup_json: str, run_token: str) -> Client:
    from client_app.simulated_sensing_client import SimulatedSensingClient
    from strategies.workloads.classification import load_classification_workload

    return SimulatedSensingClient(load_classification_workload(setup_json, run_token))


@lru_cache(maxsize=1)
def _load_simulated_uav_client(setup_json: str, run_token: str) -> Client:
    from client_app.uav_client import SimulatedUavClient
    from strategies.workloads.detection import load_detection_workload

    return SimulatedUavClient(load_detection_workload(setup_json, run_token))
