"""Text summaries of a plan, for the terminal and the report."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from uav.flying.replay import MAX_FLIGHT_S, ReplayResult
from uav.mission import Mission
from uav.planning import PlanningResult
from uav.problem.constraints import Constraint
from uav.problem.learning_curve import TrainingAmounts, predict_map50
from uav.schedules.accumulate.evaluation import AccumulateEvaluation
from uav.schedules.base import Evaluation

Table = tuple[list[str], list[list[str]]]  # the header and the rows

_MAX_LISTED_ITEMS = 8
_MIN_COVERING_SWEEPS = 1 - 1e-6


def build_summary_fields(result: PlanningResult) -> dict[str, str]:
    """Return the main figures of a plan as text, by label."""
    evaluation = result.evaluation
    plan = evaluation.plan
    round_time_note = ", T_max by (13)" if plan.schedule == "sequential" else " on average"
    fields = {
        "Schedule": f"{plan.schedule}, with {result.wire_bits} bits on the wire",
        "Rounds": f"{plan.rounds} of {evaluation.round_time_s:,.1f} s{round_time_note}",
        "Training": _describe_training(evaluation),
        "Total time": f"{evaluation.total_time_s:,.0f} s",
    }
    if result.has_assumed_rounds:
        fields["Rounds"] += "; their number is assumed (see mission.accumulation.rounds)"
    if isinstance(evaluation, AccumulateEvaluation):
        fields |= _build_accumulate_fields(evaluation)
    else:
        fields["True mean"] = f"{evaluation.mean_time_s:,.0f} s"
        fields["Without dropouts"] = f"{evaluation.worst_time_s:,.0f} s"
        fields["Sensing probability"] = f"{plan.sensing_probability:.4f}"
    return fields | {
        "Constraints": f"{len(evaluation.broken)} broken" if evaluation.broken else "all met",
        "Replay": _describe_replay(result.replay),
        "Solved in": f"{result.solve_time_s:.3f} s",
    }


def build_run_fields(result: PlanningResult) -> dict[str, str]:
    """Return the fields that the summary of a run repeats: its predicted score, coverage and need for ground power."""
    evaluation = result.evaluation
    fields = {}
    if result.mission.convergence.target_map50:
        fields["Training"] = _describe_training(evaluation)
    if isinstance(evaluation, AccumulateEvaluation):
        fields |= _build_accumulate_fields(evaluation)
    return fields


def build_uav_table(evaluation: Evaluation) -> Table:
    """Return a row for each UAV, with its decision variables and its energy."""
    uavs = evaluation.plan.uavs
    is_sequential = evaluation.plan.schedule == "sequential"
    columns = {
        "UAV": list(map(str, evaluation.fleet.uav_index)),
        "altitude m": [f"{uav.altitude_m:.1f}" for uav in uavs],
    }
    if all(uav.transit_altitude_m for uav in uavs):
        columns["transit m"] = [f"{uav.transit_altitude_m:.1f}" for uav in uavs]
    columns["tracks"] = [f"{count:.0f}" for count in evaluation.track_count]
    if is_sequential:
        columns["out m/s"] = [f"{uav.broadcast_speed_mps:.2f}" if uav.broadcast_speed_mps else "hovers" for uav in uavs]
    columns["scan m/s"] = [f"{uav.scan_speed_mps:.2f}" for uav in uavs]
    if is_sequential:
        columns["back m/s"] = [f"{uav.upload_speed_mps:.2f}" for uav in uavs]
    columns["samples"] = [str(uav.samples) for uav in uavs]
    if isinstance(evaluation, AccumulateEvaluation):
        columns |= _build_accumulate_columns(evaluation)
    columns["band MHz"] = [f"{uav.bandwidth_hz / 1e6:.3f}" for uav in uavs]
    columns["energy MJ"] = [f"{energy_j / 1e6:.3f}" for energy_j in evaluation.energy_j]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def build_sortie_table(mission: Mission, replay: ReplayResult) -> Table:
    """Return a row for each UAV, with its longest sortie and its lowest remaining charge."""
    rows = []
    for uav_index, (uav, sorties) in enumerate(zip(mission.uavs, replay.sorties, strict=True)):
        max_minutes = max(sortie.duration_s for sortie in sorties) / 60
        max_energy_wh = max(sortie.energy_j for sortie in sorties) / 3600
        capacity_wh = uav.battery.capacity_wh
        remaining = f"{1 - max_energy_wh / capacity_wh:.1%}" if capacity_wh else "no battery set"
        rows.append([str(uav_index), str(len(sorties)), f"{max_minutes:.1f}", f"{max_energy_wh:.1f}", remaining])
    return ["UAV", "sorties", "longest min", "most Wh", "least left"], rows


def build_constraint_table(evaluation: Evaluation) -> Table:
    """Return a row for each type of constraint, with the values of the UAV that has the least slack."""
    groups: dict[tuple[int, str, str], list[Constraint]] = defaultdict(list)
    for constraint in evaluation.constraints:
        groups[constraint.equation, constraint.name, constraint.relation].append(constraint)
    rows = []
    for (equation, name, relation), constraints in sorted(groups.items()):
        min_slack_constraint = min(constraints, key=lambda constraint: constraint.slack)
        comparison = f"{min_slack_constraint.value:,.7g} {relation} {min_slack_constraint.limit:,.7g}"
        rows.append([f"({equation}) {name}", comparison, _describe_status(min_slack_constraint, constraints)])
    return ["constraint", "at its tightest", "state"], rows


def _describe_training(evaluation: Evaluation) -> str:
    """Return the number of images trained on, and the score or the constants on which that number is based."""
    mission = evaluation.fleet.mission
    convergence = mission.convergence
    plan = evaluation.plan
    amounts = TrainingAmounts.from_plan(plan)
    if plan.schedule == "accumulate":
        images = f"{plan.image_count:,} images, of which {amounts.distinct_images:,} are distinct"
    else:
        images = f"{plan.image_count:,} images without dropouts"
    if convergence.target_map50:
        curve = convergence.learning_curve
        assert curve is not None
        return (
            f"{images}; predicted mAP50 {float(predict_map50(curve, amounts)):.3f} ± {curve.rms_error:.3f} "
            f"(the curve's RMS error), for a target of {convergence.target_map50:g}"
        )
    if mission.accumulation.trained_images:
        return images
    return f"{images}; the convergence constants are {'declared measured' if convergence.measured else 'assumed'}"


def _build_accumulate_fields(evaluation: AccumulateEvaluation) -> dict[str, str]:
    fields = {
        "Last landing": f"{evaluation.landing_s.max():,.0f} s",
        "Valid images": f"at least {evaluation.plan.sensing_probability:.1%} of those captured",
        "Coverage": "every UAV completes a sweep of its area",
    }
    partial_uavs = np.flatnonzero(evaluation.sweep_count < _MIN_COVERING_SWEEPS).tolist()
    if partial_uavs:
        fields["Coverage"] = (
            f"NOT complete for {_format_uavs(partial_uavs)}: the flight ends once enough images are stored, "
            f"after as little as {evaluation.sweep_count.min():.0%} of a sweep"
        )
    reserve_times_s = {
        uav_index: use.reserve_time_s
        for uav_index, use in enumerate(evaluation.battery_use)
        if use.reserve_time_s is not None
    }
    if reserve_times_s:
        fields["Ground power"] = (
            f"NEEDED for {_format_uavs(list(reserve_times_s))} by {math.floor(min(reserve_times_s.values())):,} s, or "
            "else a fresh battery: training on the pad uses the last one's reserve"
        )
    return fields


def _build_accumulate_columns(evaluation: AccumulateEvaluation) -> dict[str, list[str]]:
    stored_images = evaluation.plan.get_stored_images(-1)
    columns = {
        "stored images": list(map(str, stored_images)),
        "epochs /round": [f"{epochs:.2f}" for epochs in evaluation.plan.get_column("samples") / stored_images],
        "sweeps": [f"{count:.2f}" for count in evaluation.sweep_count],
        "landing s": [f"{time_s:,.0f}" for time_s in evaluation.landing_s],
    }
    if evaluation.fleet.mission.has_batteries:
        columns["batteries"] = [str(use.battery_count) for use in evaluation.battery_use]
    return columns


def _format_uavs(uav_indices: Sequence[int | None]) -> str:
    if len(uav_indices) > _MAX_LISTED_ITEMS:
        return f"{len(uav_indices)} UAVs"
    return f"UAV {', '.join(map(str, uav_indices))}"


def _describe_replay(replay: ReplayResult | None) -> str:
    if replay is None:
        return f"omitted, since the UAVs fly over {MAX_FLIGHT_S:,} s in all"
    if replay.violations:
        return "; ".join(replay.violations[:_MAX_LISTED_ITEMS])
    return f"agrees within {max(replay.relative_error, 1e-4):.2%}"


def _describe_status(min_slack_constraint: Constraint, constraints: list[Constraint]) -> str:
    """Return the status of the `tightest` of `constraints`, with the UAVs that share it if it is violated or binds."""
    if min_slack_constraint.is_violated:
        status = "BROKEN"
        uavs = [constraint.uav for constraint in constraints if constraint.is_violated]
    elif min_slack_constraint.is_binding:
        status = "binds"
        uavs = [constraint.uav for constraint in constraints if constraint.is_binding]
    else:
        return "met" if min_slack_constraint.relation == "=" else f"{min_slack_constraint.slack:.1%} to spare"
    if min_slack_constraint.uav is None:
        return status
    return f"{status}: {_format_uavs(uavs)}"
