"""A multiple-choice knapsack solver: one option for each UAV, with limits on the total cost and the total weight.

For the planner, the cost is bandwidth and the weight is the variance σ²/M.
"""

import numpy as np

from uav.geometry.paths import Array

_MAX_FRONT_SIZE = 300
_MAX_UAVS_FOR_FRONT = 16  # in a larger fleet, the relaxation's one fractional UAV hardly affects the result


def solve_knapsack(
    costs: Array, weights: Array, max_cost: float, max_weight: float, *, relaxed: bool = False
) -> Array | None:
    """Return each UAV's option index in a choice that meets both limits, or None if none is found.

    Args:
        costs: [UAV, option]. An infeasible option has an infinite cost. The choice has a low total cost.
        weights: [UAV, option].
        max_cost: The limit on the total cost.
        max_weight: The limit on the total weight.
        relaxed: Whether to solve only the linear relaxation. A result then shows only that a choice might exist.
    """
    rows = np.arange(len(costs))

    def compute_totals(choice: Array) -> tuple[float, float]:
        return costs[rows, choice].sum(), weights[rows, choice].sum()

    # Two choices bracket the optimum: one has a low cost but exceeds `max_weight`, and the other meets it.
    low_cost_choice = costs.argmin(1)
    low_cost_choice_cost, low_cost_choice_weight = compute_totals(low_cost_choice)
    if low_cost_choice_cost > max_cost:
        return None
    if low_cost_choice_weight <= max_weight:
        return np.asarray(low_cost_choice)
    low_weight_choice = np.where(costs <= max_cost, weights, np.inf).argmin(1)
    low_weight_choice_cost, low_weight_choice_weight = compute_totals(low_weight_choice)
    if low_weight_choice_weight > max_weight:
        return None

    # Cutting planes on the Lagrangian dual. For a given multiplier of the weight, the UAVs choose independently.
    while not (relaxed and low_weight_choice_cost <= max_cost):
        cost_difference = low_weight_choice_cost - low_cost_choice_cost
        multiplier = cost_difference / (low_cost_choice_weight - low_weight_choice_weight)
        lagrangian = costs + multiplier * weights
        choice = lagrangian.argmin(1)
        cost, weight = compute_totals(choice)
        dual_slack = max_cost - cost - multiplier * (weight - max_weight)
        if dual_slack < 0:
            return None
        bracket_lagrangian = low_cost_choice_cost + multiplier * low_cost_choice_weight
        has_converged = cost + multiplier * weight >= bracket_lagrangian * (1 - 1e-12)
        if has_converged:
            if relaxed or low_weight_choice_cost <= max_cost:
                break
            reduced_costs = lagrangian - lagrangian[rows, choice][:, None]
            return _search_pareto_front(costs, weights, reduced_costs, dual_slack, max_cost, max_weight)
        if weight > max_weight:
            low_cost_choice_cost = cost
            low_cost_choice_weight = weight
        else:
            low_weight_choice = choice
            low_weight_choice_cost = cost
            low_weight_choice_weight = weight
    return np.asarray(low_weight_choice)


def _search_pareto_front(
    costs: Array, weights: Array, reduced_costs: Array, dual_slack: float, max_cost: float, max_weight: float
) -> Array | None:
    """Close the duality gap by dynamic programming over the UAVs.

    The reduced costs of a feasible choice sum to at most `dual_slack`, which leaves few partial choices.
    """
    if len(costs) > _MAX_UAVS_FOR_FRONT:
        return None
    front = np.zeros((3, 1))  # [(cost, weight, reduced cost), partial choice]
    back_pointers = []
    for uav_values in np.stack([costs, weights, reduced_costs], 1):
        options = _find_undominated(uav_values, dual_slack)
        combined = (front[:, :, None] + uav_values[:, None, options]).reshape(3, -1)
        selected = _find_undominated(combined, dual_slack)
        front = combined[:, selected]
        back_pointers.append((selected // len(options), options[selected % len(options)]))

    feasible = np.flatnonzero((front[0] <= max_cost) & (front[1] <= max_weight))
    if not len(feasible):
        return None
    entry = feasible[-1]  # the cheapest
    choice = []
    for previous_entries, options in reversed(back_pointers):
        choice.append(options[entry])
        entry = previous_entries[entry]
    return np.array(choice[::-1])


def _find_undominated(values: Array, max_reduced_cost: float) -> Array:
    """Return the indices of the Pareto-optimal columns of `values` within `max_reduced_cost`, by ascending weight.

    The rows of `values` are cost, weight and reduced cost.
    """
    (columns,) = (values[2] <= max_reduced_cost).nonzero()
    columns = columns[values[1, columns].argsort()]
    cost = values[0, columns]
    min_preceding_cost = np.minimum.accumulate(np.concatenate([[np.inf], cost]))[:-1]
    columns = columns[cost < min_preceding_cost]
    if len(columns) > _MAX_FRONT_SIZE:
        columns = columns[np.sort(np.argpartition(values[2, columns], _MAX_FRONT_SIZE)[:_MAX_FRONT_SIZE])]
    return np.asarray(columns)
