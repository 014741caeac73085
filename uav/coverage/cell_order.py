"""The order of an area's cells and the traversal of each: a generalised travelling-salesman problem, by local search.

A *tour* is an array of nodes, one for each cell. Node 4c + k is traversal k of cell c, so `node ^ 1` is its reverse.
Node -1 is the *depot*, which stands for whatever precedes and follows the tour. Points are x + iy, with the server at
0. Distances are straight lines, since a path around the holes would be too expensive to find for every pair.
"""

import numpy as np

from uav.geometry.paths import Array

_TRANSIT_WEIGHT = 0.3  # the flights from and to the server are about three times as fast as a sweep
_MAX_CELLS_PER_SEARCH = 48  # more cells are ordered in groups, which keeps the running time linear
_MAX_START_COUNT = 32
_MIN_IMPROVEMENT_M = 1e-6
_TRAVERSALS_PER_CELL = 4
_DEPOT = -1


def order_track_ends_m(traversals_m: list[list[Array]]) -> Array:
    """Return the ends of all tracks in flight order, starting from the end of the route that is nearer the server.

    Args:
        traversals_m: The result of `list_traversals_m` for each cell.
    """
    entries_m = np.array([[traversal_m[0] for traversal_m in cell] for cell in traversals_m])
    lengths_m = np.array([np.abs(np.diff(cell[::2])).sum(1) for cell in traversals_m]).repeat(2, axis=1)
    groups = _split_into_groups(np.arange(len(entries_m)), entries_m.mean(1))
    selected_m: list[Array] = []
    for group_index, cell_indices in enumerate(groups):
        previous_m = selected_m[-1][-1] if selected_m else None
        is_last_group = group_index == len(groups) - 1
        next_m = None if is_last_group else entries_m[groups[group_index + 1]].mean()
        hops_m = _build_hop_matrix_m(entries_m[cell_indices].ravel(), previous_m, next_m)
        for node in _find_tour(hops_m, lengths_m[cell_indices].ravel()):
            index_in_group, traversal_index = divmod(node, _TRAVERSALS_PER_CELL)
            selected_m.append(traversals_m[cell_indices[index_in_group]][traversal_index])
    points_m = np.concatenate(selected_m)
    return points_m if abs(points_m[0]) <= abs(points_m[-1]) else points_m[::-1]


def _split_into_groups(cell_indices: Array, centres_m: Array) -> list[Array]:
    """Bisect the cells along their longer extent until no group has more than _MAX_CELLS_PER_SEARCH."""
    if len(cell_indices) <= _MAX_CELLS_PER_SEARCH:
        return [cell_indices]
    coordinates_m = max(centres_m[cell_indices].real, centres_m[cell_indices].imag, key=np.ptp)
    halves = np.array_split(cell_indices[np.argsort(coordinates_m)], 2)
    return [group for half in halves for group in _split_into_groups(half, centres_m)]


def _build_hop_matrix_m(entries_m: Array, previous_m: complex | None, next_m: complex | None) -> Array:
    """Return the distances [from node, to node]. The last row and the last column are the depot's.

    Args:
        entries_m: The first point of each node's traversal.
        previous_m: The point from which the tour is entered, or None for the server.
        next_m: The point to which the tour is left, or None for the server.
    """
    exits_m = entries_m[np.arange(len(entries_m)) ^ 1]
    arrivals_m = _TRANSIT_WEIGHT * np.abs(entries_m) if previous_m is None else np.abs(entries_m - previous_m)
    departures_m = _TRANSIT_WEIGHT * np.abs(exits_m) if next_m is None else np.abs(exits_m - next_m)
    return np.block([[np.abs(exits_m[:, None] - entries_m), departures_m[:, None]], [arrivals_m, 0]])


def _find_tour(hops_m: Array, lengths_m: Array) -> Array:
    """Return a short tour, by optimising the traversals and the order alternately. `lengths_m` is by node."""
    costs_m = hops_m + np.append(lengths_m, 0)  # a hop and the traversal after it
    tour = _build_nearest_neighbour_tour(costs_m, hops_m)
    while True:
        tour = _optimise_traversals(tour, costs_m)
        improved_tour = _improve_order(tour, hops_m) if len(tour) > 2 else None
        if improved_tour is None:
            return tour
        while improved_tour is not None:
            tour = improved_tour
            improved_tour = _improve_order(tour, hops_m)


def _build_nearest_neighbour_tour(costs_m: Array, hops_m: Array) -> Array:
    """Return the shortest of the nearest-neighbour tours that start at the nodes nearest to the depot."""
    cell_count = (len(hops_m) - 1) // _TRAVERSALS_PER_CELL
    start_nodes = np.argsort(hops_m[_DEPOT, :-1])[:_MAX_START_COUNT]
    start_indices = np.arange(len(start_nodes))
    visited_penalties_m = np.zeros((len(start_nodes), cell_count, _TRAVERSALS_PER_CELL))
    nodes_by_step = [start_nodes]
    for _ in range(cell_count - 1):
        current_nodes = nodes_by_step[-1]
        visited_penalties_m[start_indices, current_nodes // _TRAVERSALS_PER_CELL] = np.inf
        distances_m = hops_m[current_nodes, :-1] + visited_penalties_m.reshape(len(start_nodes), -1)
        nodes_by_step.append(np.argmin(distances_m, axis=1))
    depots = np.full_like(start_indices, _DEPOT)
    closed_tours = np.array([depots, *nodes_by_step, depots])  # [step, start]
    tour_costs_m = costs_m[closed_tours[:-1], closed_tours[1:]].sum(0)
    return np.asarray(closed_tours[1:-1, tour_costs_m.argmin()])


def _optimise_traversals(tour: Array, costs_m: Array) -> Array:
    """Return the shortest tour with the same order of cells, by dynamic programming."""
    first_nodes = _TRAVERSALS_PER_CELL * (tour // _TRAVERSALS_PER_CELL)
    nodes = first_nodes[:, None] + np.arange(_TRAVERSALS_PER_CELL)  # [step, traversal]
    cumulative_m = costs_m[_DEPOT, nodes[0]]
    backpointers = []
    for step_costs_m in costs_m[nodes[:-1, :, None], nodes[1:, None, :]]:
        totals_m = cumulative_m[:, None] + step_costs_m
        backpointers.append(totals_m.argmin(0))
        cumulative_m = totals_m.min(0)
    reversed_traversals = [np.argmin(cumulative_m + costs_m[nodes[-1], _DEPOT])]
    for backpointer in reversed(backpointers):
        reversed_traversals.append(backpointer[reversed_traversals[-1]])
    return np.asarray(first_nodes + reversed_traversals[::-1])


def _improve_order(tour: Array, hops_m: Array) -> Array | None:
    """Return the tour after the best segment reversal (2-opt) or cell relocation, or None if neither shortens it."""
    sources = np.append(_DEPOT, tour)  # by hop
    targets = np.append(tour, _DEPOT)
    current_hops_m = hops_m[sources, targets]

    # The change in length by [first index, last index] of the reversed segment.
    new_hops_m = hops_m[sources[:-1, None], tour ^ 1] + hops_m[tour[:, None] ^ 1, targets[1:]]
    reversal_changes_m = np.triu(new_hops_m - current_hops_m[:-1, None] - current_hops_m[1:])

    # The change in length by [index of the relocated cell, whether it is reversed, hop into which it is inserted].
    relocated_nodes = tour[:, None, None] ^ np.array([[0], [1]])
    removal_savings_m = current_hops_m[:-1] + current_hops_m[1:] - hops_m[sources[:-1], targets[1:]]
    insertion_costs_m = hops_m[sources, relocated_nodes] + hops_m[relocated_nodes, targets] - current_hops_m
    relocation_changes_m = insertion_costs_m - removal_savings_m[:, None, None]
    indices = np.arange(len(tour))
    relocation_changes_m[indices, :, indices] = 0  # the cell's own two hops
    relocation_changes_m[indices, :, indices + 1] = 0

    if min(reversal_changes_m.min(), relocation_changes_m.min()) > -_MIN_IMPROVEMENT_M:
        return None
    if reversal_changes_m.min() <= relocation_changes_m.min():
        first, last = np.unravel_index(reversal_changes_m.argmin(), reversal_changes_m.shape)
        return np.concatenate([tour[:first], tour[first : last + 1][::-1] ^ 1, tour[last + 1 :]])
    index, is_reversed, hop_index = np.unravel_index(relocation_changes_m.argmin(), relocation_changes_m.shape)
    insertion_index = hop_index - 1 if hop_index > index else hop_index
    return np.insert(np.delete(tour, index), insertion_index, tour[index] ^ is_reversed)
