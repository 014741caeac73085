"""The payload that the server sends to each real UAV: the model's architecture, and the files for its pilot."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from learning.images.pixel_range import PixelRange
from strategies.protocol.uav_messages import CapturePlan, MissionPayload
from uav.export.result import MissionExport, describe_audit, describe_min_altitude
from uav.mission import Mission
from uav.planning import PlanningResult
from uav.schedules.accumulate.evaluation import AccumulateEvaluation

PLAN_FILE = "plan.json"

_WAIT_FRACTION = 0.75  # of a round's deadline; the rest is for labelling, training and the transfers
_SHARED_PLAN_KEYS = ("format", "schedule", "rounds", "round_time_s", "launch_period_s", "broken")
_RECTANGLE_KEYS = {"x_m", "y_m", "length_m", "width_m"}
_LANDING_INSTRUCTION = (
    "Leave the computer on and within radio range after the last landing, until the run ends: it trains on the pad."
)


def build_mission_payloads(
    planning_result: PlanningResult,
    export: MissionExport,
    architecture: Mapping[str, Any],
    class_names: Sequence[str],
    pixel_range: PixelRange | None,
    deadline_s: float,
) -> list[MissionPayload]:
    """Return each UAV's payload.

    Its files are its entry of the plan and, for a georeferenced mission, its sorties and the map of the whole mission.

    Args:
        deadline_s: The timeout of a round.
    """
    mission = planning_result.mission
    evaluation = planning_result.evaluation
    plan = planning_result.to_dict()
    files_by_uav, files_description = _split_mission_files(mission, export)
    shared_entries = {key: plan[key] for key in _SHARED_PLAN_KEYS} | {"mission_files": files_description}
    payloads = []
    for uav_index, (uav, mission_files) in enumerate(zip(mission.uavs, files_by_uav, strict=True)):
        area = uav.model_dump(include={"node"} if uav.outline else {"node", *_RECTANGLE_KEYS})
        uav_plan = shared_entries | {"uav": uav_index} | area | plan["uavs"][uav_index]
        capture_plan = None
        if isinstance(evaluation, AccumulateEvaluation):
            stored_images = [
                int(evaluation.plan.get_stored_images(index)[uav_index]) for index in range(plan["rounds"])
            ]
            capture_plan = CapturePlan(image_count=stored_images[-1], flight_time_s=evaluation.landing_s[uav_index])
            uav_plan |= {"stored_images": stored_images, "after_landing": _LANDING_INSTRUCTION}
        files = mission_files | {PLAN_FILE: json.dumps(uav_plan, indent=2) + "\n"}
        payloads.append(
            MissionPayload(
                architecture=dict(architecture),
                classes=list(class_names),
                pixel_range=pixel_range,
                flight=evaluation.plan.uavs[uav_index],
                capture_plan=capture_plan,
                top_speed_mps=mission.flight.max_speed_mps,
                max_wait_s=_WAIT_FRACTION * deadline_s,
                digest=hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:8],
                files=files,
            )
        )
    return payloads


def _split_mission_files(mission: Mission, export: MissionExport) -> tuple[list[dict[str, str]], str]:
    """Return each UAV's files, and their description for its pilot."""
    if mission.ground is None or not export.files:
        return [{} for _ in mission.uavs], f"none, since {export.error_message}"
    from uav.export.mission_files import select_uav_files  # loads shapely and pyproj

    texts = {name: content.decode() for name, content in export.files.items()}
    description = f"{describe_audit(mission.ground)}. The floor is {describe_min_altitude(mission)}"
    return [select_uav_files(uav_index, texts) for uav_index in range(len(mission.uavs))], description
