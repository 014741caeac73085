"""The start of a deployed run: node discovery, and the config for the fleet that it finds."""

from typing import Literal, NamedTuple, Self
from uuid import uuid4

from flwr.serverapp import Grid
from pydantic import BaseModel

from server_app.config.run_config import RunConfig, UavConfig, parse_run_config
from server_app.output.directory import NODES_FILE, OutputDirectory
from strategies.coordination.message_dispatcher import wait_for_nodes
from strategies.coordination.node_registry import (
    DEFAULT_OUTAGE_TIMEOUT_S,
    NodeActivation,
    NodeEvent,
    NodeRegistry,
    discover_nodes,
)
from strategies.coordination.round_coordinator import compute_quorum
from strategies.errors import BadInputError, RunError, convert_input_errors
from strategies.protocol.node_capabilities import NodeCapabilities, build_real_fleet


class Deployment(NamedTuple):
    config: RunConfig  # with the fleet or the mission of the real devices, if there are any
    registry: NodeRegistry
    startup_events: list[NodeEvent]  # one for each node that takes no part


class RecordedNodes(BaseModel, frozen=True):
    """The content of nodes.json: the nodes of a run on real devices, in the order of the devices."""

    format: Literal[1] = 1
    run_id: str
    nodes: list[NodeCapabilities]

    @classmethod
    def from_registry(cls, registry: NodeRegistry) -> Self:
        return cls(run_id=registry.run_id, nodes=registry.nodes)

    @classmethod
    def from_resumed_run(cls, config: RunConfig) -> Self | None:
        """Read the nodes of the run in `config.resume`. Return None for a new run, or one on simulated devices."""
        if not (config.resume and (config.resume / NODES_FILE).exists()):
            return None
        with convert_input_errors("resume"):
            return cls.model_validate_json((config.resume / NODES_FILE).read_bytes())

    def write(self, directory: OutputDirectory) -> None:
        directory.write_file(NODES_FILE, self.model_dump_json(indent=2).encode() + b"\n", durable=True)


def prepare_deployment(config: RunConfig, grid: Grid) -> Deployment:
    """Discover the nodes of `grid`, and select those that take part in the run.

    A resumed run on real devices keeps its recorded nodes. A new run uses the real devices if there are any, and
    otherwise all nodes, as hosts of simulated devices.

    Raises:
        RunError: If fewer than a quorum of the nodes report their capabilities.
        BadInputError: If the nodes cannot run `config`.
    """
    queried_activations: set[NodeActivation] = set()
    discovered, events = _discover_quorum(config, grid, queried_activations)
    online_nodes = list(discovered.values())

    recorded = RecordedNodes.from_resumed_run(config)
    if recorded:
        members = recorded.nodes
    elif not any(node.is_real for node in online_nodes):
        members = online_nodes
    elif config.resume:
        raise BadInputError("resume: this run's devices are simulated, and the fleet's nodes now have a device.toml")
    else:
        members = _select_real_nodes(config, online_nodes)
        config = _adapt_config_to_real_nodes(config, members)

    member_names = {node.name for node in members}
    if recorded:
        reason = "the node is not one of this run's devices"
    else:
        reason = f"the node declares no {_get_required_table(config)}"
    events += [NodeEvent(node.name, "left_out", reason) for node in online_nodes if node.name not in member_names]
    has_real_uavs = isinstance(config, UavConfig) and members[0].is_real
    registry = NodeRegistry(
        nodes=members,
        node_ids={node.name: node_id for node_id, node in discovered.items() if node.name in member_names},
        run_id=recorded.run_id if recorded else uuid4().hex,
        deadline_s=config.deadline_s,
        quorum=config.quorum,
        queried_activations=queried_activations,
        outage_timeout_s=_get_outage_timeout_s(config, has_real_uavs=has_real_uavs),
    )
    return Deployment(config, registry, events)


def _discover_quorum(
    config: RunConfig, grid: Grid, queried_activations: set[NodeActivation]
) -> tuple[dict[int, NodeCapabilities], list[NodeEvent]]:
    """Return the result of `discover_nodes`. Raise RunError unless a quorum of the nodes gave a valid reply."""
    wait_for_nodes(grid)
    outage_timeout_s = _get_outage_timeout_s(config, has_real_uavs=False)
    discovered, events = discover_nodes(grid, queried_activations, outage_timeout_s=outage_timeout_s)
    if len(discovered) < compute_quorum(len(discovered) + len(events), config.quorum):
        fault_lines = [f"{event.node}: {event.detail}" for event in events]
        raise RunError("\n".join(["Too few nodes reported their capabilities.", *fault_lines]))
    return discovered, events


def _get_outage_timeout_s(config: RunConfig, *, has_real_uavs: bool) -> float:
    """Return how long to wait for a node without a heartbeat. A UAV may be out of radio range for a whole sortie."""
    if config.outage_timeout_s is not None:
        return min(config.outage_timeout_s, config.deadline_s)
    if has_real_uavs:
        return config.deadline_s
    return min(DEFAULT_OUTAGE_TIMEOUT_S, config.deadline_s)


def _get_required_table(config: RunConfig) -> str:
    """Return the table of device.toml that a real node needs for this run."""
    return "[uav]" if isinstance(config, UavConfig) else "[sensors]"


def _select_real_nodes(config: RunConfig, nodes: list[NodeCapabilities]) -> list[NodeCapabilities]:
    if isinstance(config, UavConfig):
        if config.policy:
            raise BadInputError(
                "policy: a real UAV's node cannot set its camera, so a policy needs simulated UAVs. "
                "Use scenario=uav_aerial schedule=accumulate"
            )
        selected = [node for node in nodes if node.uav is not None]
    else:
        selected = [node for node in nodes if node.sensing is not None]
    if not selected:
        raise BadInputError(
            f"this run needs nodes with {_get_required_table(config)} in their device.toml, and none has it"
        )
    return selected


def _adapt_config_to_real_nodes(config: RunConfig, nodes: list[NodeCapabilities]) -> RunConfig:
    """Return `config` with one device for each of `nodes`, with the hardware that it reports."""
    values = config.model_dump(mode="json") | {"devices": len(nodes)}
    if isinstance(config, UavConfig):
        from strategies.coordination.uav_assignment import assign_nodes_to_mission  # loads the `uav` package

        with convert_input_errors("mission"):
            return parse_run_config(values | {"mission": assign_nodes_to_mission(config.mission, nodes)})
    devices = {node.name: (node.sensing, node.stored) for node in nodes if node.sensing}
    return parse_run_config(values | {"fleet": build_real_fleet(devices)})
