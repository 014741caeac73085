"""A seeded evolutionary search over flights, rounds, workloads and bandwidths.

It simulates every candidate along its flight path. Mean rates are too coarse to rank the candidates, because the
duration of a round depends on the UAVs' positions during it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uav.geometry.paths import Array
from uav.mission import MAX_ROUNDS
from uav.physics.parameters import UavParameters
from uav.plan import Plan
from uav.problem.convergence import ConvergenceBound
from uav.problem.training_floor import compute_min_image_count
from uav.schedules.continuous.estimates import InitialEstimate
from uav.schedules.continuous.flights import build_continuous_flight
from uav.schedules.timeline import RoundEvents, RoundWorkload, Timeline
from uav.solver.flight_envelope import LIMIT_FACTOR

GENERATION_COUNT = 8

_PARENT_COUNT = 6
_CHILD_UAV_PAIRS_PER_GENERATION = 192  # the number of children times the number of UAVs
_MIN_CHILD_COUNT = 8
_INITIAL_ROUND_FACTORS = np.array([0.95, 0.975, 1, 1.025, 1.05, 1.1])  # times an estimate's rounds
_BISECTION_COUNT = 20

_STEP_SIZE_DECAY = 0.8  # in each generation
_WORKLOAD_MUTATION_SCALE = 0.12  # of the logarithm
_BANDWIDTH_MUTATION_SCALE = 0.5
_ROUNDS_MUTATION_SCALE = 0.02  # relative
_WEIGHT_MUTATION_PROBABILITY = 0.7  # for a child's workloads, and independently for its bandwidths
_MEAN_PERTURBED_UAV_COUNT = 2
_MEAN_RESAMPLED_FLIGHT_COUNT = 0.4

_MAX_SIMULATED_ROUNDS = 80  # a longer mission is extrapolated from the second half of these
_EXTRAPOLATED_ENERGY_MARGIN = 1.02
_ENERGY_MARGIN = 1.003  # for the error of the estimated return flight


class SearchResult(NamedTuple):
    required_budget_j: float  # the value to which the energy budgets must be raised, or 0 if they suffice
    time_s: float
    plan: Plan

    @property
    def sort_key(self) -> tuple[float, float]:
        """Lower is better."""
        return self.required_budget_j, self.time_s


class _Population(NamedTuple):
    """Encoded candidates. Each array is [candidate] or [candidate, UAV]."""

    estimate_index: Array  # determines the sensing probability, and the flights to choose from
    flight_choice: Array  # an index into the UAV's flights in that estimate
    rounds: Array
    workload_weight: Array  # scaled to the fewest samples that meet eq. (17) and the minimum image count
    bandwidth_weight: Array  # scaled to the total bandwidth

    def select_rows(self, indices: Array) -> "_Population":
        return _Population(*(column[indices] for column in self))


class _DecodedPopulation(NamedTuple):
    flight_indices: Array  # [candidate, UAV], into the timeline's flights
    samples: Array
    bandwidth_hz: Array
    is_feasible: Array  # [candidate], whether convergence, eq. (17), and the minimum image count are met


class _Fitness(NamedTuple):
    """By candidate. The first two are as in `SearchResult`, and infinite for a candidate that is not usable."""

    required_budget_j: Array
    time_s: Array
    straggler_fraction: Array  # [candidate, UAV], of the rounds in which the UAV is the last to upload

    def select_rows(self, indices: Array) -> "_Fitness":
        return _Fitness(*(column[indices] for column in self))

    def find_best_indices(self, count: int) -> Array:
        return np.lexsort((self.time_s, self.required_budget_j))[:count]


class EvolutionarySearch:
    """Minimises the required energy budget first, and then the mission's duration without dropouts."""

    def __init__(
        self,
        fleet: UavParameters,
        estimates: Sequence[InitialEstimate],
        launch_period_s: float | None = None,
        *,
        fixed_samples: bool = False,
    ) -> None:
        """Build one timeline with every candidate flight of `estimates`.

        Args:
            launch_period_s: The time from one take-off to the next, or None for sorties of maximum length.
            fixed_samples: Whether each candidate keeps the sample counts of its estimate.
        """
        self._fleet = fleet
        self._estimates = estimates
        self._launch_period_s = launch_period_s
        # Battery swaps spread the candidates' times so widely that simulating the slower ones in full would be wasted.
        self._min_usable_fraction = 0.1 if fleet.mission.has_batteries else 0.5

        # By estimate, or [estimate, UAV].
        self._probability = np.array([estimate.probability for estimate in estimates])
        self._min_image_count = np.array(
            [compute_min_image_count(fleet.mission, estimate.probability) for estimate in estimates]
        )
        self._fixed_samples = np.array([estimate.samples for estimate in estimates]) if fixed_samples else None
        self._flight_counts = np.array([list(map(len, estimate.trajectory_builders)) for estimate in estimates])
        self._first_flight_index = self._flight_counts.cumsum().reshape(self._flight_counts.shape) - self._flight_counts

        # By flight.
        self._builders = [
            builder for estimate in estimates for builders in estimate.trajectory_builders for builder in builders
        ]
        self._altitude_m = np.array([builder.altitude_m for builder in self._builders])
        self._speed_mps = np.array([builder.speed_mps for builder in self._builders])
        self._max_samples = self._compute_max_samples()

        simulated_times_s = [
            estimate.time_s * min(1, _MAX_SIMULATED_ROUNDS / estimate.rounds) for estimate in estimates
        ]
        self._build_timeline(1.5 * min(simulated_times_s))

    def find_best_candidate(self, generation_count: int = GENERATION_COUNT) -> SearchResult | None:
        """Return the best candidate after `generation_count` generations.

        Return None if no initial candidate meets the convergence bound, eq. (17) of the UAV paper.
        """
        rng = np.random.default_rng(0)
        population = self._create_initial_population()
        fitness = self._evaluate_population(population)
        if np.isinf(fitness.time_s).all():
            return None
        for generation in range(generation_count):
            parent_indices = fitness.find_best_indices(_PARENT_COUNT)
            parents = population.select_rows(parent_indices)
            parent_fitness = fitness.select_rows(parent_indices)
            step_size = _STEP_SIZE_DECAY**generation
            children = self._create_children(parents, parent_fitness.straggler_fraction, step_size, rng)
            child_fitness = self._evaluate_population(children)
            population = _Population(*map(np.concatenate, zip(parents, children, strict=True)))
            fitness = _Fitness(*map(np.concatenate, zip(parent_fitness, child_fitness, strict=True)))
        [best_index] = fitness.find_best_indices(1)
        plan = self._build_plan(population, best_index)
        return SearchResult(fitness.required_budget_j[best_index], fitness.time_s[best_index], plan)

    def _compute_max_samples(self) -> Array:
        """Return for each flight the valid images of one sweep, which eq. (6) makes the limit on its samples."""
        uavs = self._fleet[np.array([builder.uav.uav_index for builder in self._builders])]
        probability = np.repeat(self._probability, self._flight_counts.sum(1))
        safe_probability = np.where(probability < 1, probability * LIMIT_FACTOR, 1)
        track_count = uavs.count_tracks(self._altitude_m)
        return np.asarray(np.maximum(uavs.count_valid_images(track_count, self._speed_mps, safe_probability), 1))

    def _build_timeline(self, horizon_s: float) -> None:
        self._horizon_s = horizon_s
        flights = [build_continuous_flight(builder, horizon_s, self._launch_period_s) for builder in self._builders]
        self._timeline = Timeline(self._builders, flights, coarse=True)

    def _create_initial_population(self) -> _Population:
        """Return every combination of an estimate, a rank among the UAVs' flights, and a factor on the rounds."""
        estimates = self._estimates
        axes: list[Array] = [np.arange(len(estimates)), np.arange(self._flight_counts.max()), _INITIAL_ROUND_FACTORS]
        estimate_index, flight_rank, round_factor = (grid.ravel() for grid in np.meshgrid(*axes))
        estimated_rounds = np.array([estimate.rounds for estimate in estimates])[estimate_index]
        population = _Population(
            estimate_index=estimate_index,
            flight_choice=np.minimum(flight_rank[:, None], self._flight_counts[estimate_index] - 1),
            rounds=np.round(estimated_rounds * round_factor).astype(int),
            workload_weight=np.array([estimate.samples for estimate in estimates])[estimate_index],
            bandwidth_weight=np.array([estimate.bandwidth_hz for estimate in estimates])[estimate_index],
        )
        return self._clip_rounds(population)

    def _create_children(
        self, parents: _Population, straggler_fraction: Array, step_size: float, rng: np.random.Generator
    ) -> _Population:
        """Return random mutations of `parents`, biased towards more bandwidth and fewer samples for the stragglers.

        Args:
            parents: Sorted from best to worst. The better ones are chosen more often.
            straggler_fraction: [parent, UAV], as in `_Fitness`.
        """
        uav_count = len(self._fleet)
        child_count = max(_MIN_CHILD_COUNT, _CHILD_UAV_PAIRS_PER_GENERATION // uav_count)
        shape = child_count, uav_count
        parent_indices = (len(parents.rounds) * rng.random(child_count) ** 2).astype(int)
        originals = parents.select_rows(parent_indices)
        bias = np.sqrt(straggler_fraction[parent_indices]) * rng.random((child_count, 1))
        bias = (bias - bias.mean(1, keepdims=True)) / np.maximum(bias.max(1, keepdims=True), 0.5)

        def draw_factors(scale: float, mean: Array) -> Array:
            noise = rng.normal(size=shape)
            is_perturbed = rng.random(shape) < _MEAN_PERTURBED_UAV_COUNT / uav_count
            is_mutated = rng.random((child_count, 1)) < _WEIGHT_MUTATION_PROBABILITY
            log_factors = scale * step_size * (np.where(is_perturbed, noise, 0) + mean)
            return np.asarray(np.exp(np.where(is_mutated, log_factors, 0)))

        random_choice = rng.integers(self._flight_counts[originals.estimate_index])
        is_resampled = rng.random(shape) < _MEAN_RESAMPLED_FLIGHT_COUNT / uav_count
        round_step = np.ceil(_ROUNDS_MUTATION_SCALE * step_size * originals.rounds).astype(int)
        children = _Population(
            estimate_index=originals.estimate_index,
            flight_choice=np.where(is_resampled, random_choice, originals.flight_choice),
            rounds=originals.rounds + rng.choice([-1, 0, 0, 0, 1], child_count) * round_step,
            workload_weight=originals.workload_weight * draw_factors(_WORKLOAD_MUTATION_SCALE, -bias),
            bandwidth_weight=originals.bandwidth_weight * draw_factors(_BANDWIDTH_MUTATION_SCALE, bias),
        )
        return self._clip_rounds(children)

    def _get_flight_indices(self, population: _Population) -> Array:
        return np.asarray(self._first_flight_index[population.estimate_index] + population.flight_choice)

    def _get_sample_limits(self, population: _Population) -> tuple[Array, Array]:
        """Return the minimum and the maximum samples, each [candidate, UAV]."""
        if self._fixed_samples is not None:
            samples = self._fixed_samples[population.estimate_index]
            return samples, samples
        max_samples = self._max_samples[self._get_flight_indices(population)]
        return np.minimum(self._fleet.min_samples, max_samples), max_samples

    def _clip_rounds(self, population: _Population) -> _Population:
        """Give each candidate enough rounds to reach the minimum image count with its largest workloads."""
        _min_samples, max_samples = self._get_sample_limits(population)
        min_rounds = np.ceil(self._min_image_count[population.estimate_index] / max_samples.sum(1)).astype(int)
        return population._replace(rounds=np.clip(np.maximum(population.rounds, min_rounds), 1, MAX_ROUNDS))

    def _decode_population(self, population: _Population) -> _DecodedPopulation:
        samples, is_feasible = self._find_min_samples(population)
        bandwidth_fraction = population.bandwidth_weight / population.bandwidth_weight.sum(1, keepdims=True)
        bandwidth_hz = bandwidth_fraction * self._fleet.mission.radio.bandwidth_hz * LIMIT_FACTOR
        return _DecodedPopulation(self._get_flight_indices(population), samples, bandwidth_hz, is_feasible)

    def _find_min_samples(self, population: _Population) -> tuple[Array, Array]:
        """Bisect for the smallest multiple of each candidate's workload weights that is feasible.

        Return the samples, and whether they meet both the convergence bound and the minimum image count.
        """
        fleet = self._fleet
        weights = population.workload_weight
        max_variance = np.zeros(len(weights))
        for estimate_index in np.unique(population.estimate_index):
            is_selected = population.estimate_index == estimate_index
            bound = ConvergenceBound(fleet, self._probability[estimate_index])
            max_variance[is_selected] = bound.compute_max_variance(population.rounds[is_selected]) * LIMIT_FACTOR
        min_image_count = self._min_image_count[population.estimate_index]
        min_samples, max_samples = self._get_sample_limits(population)

        def compute_scaled_samples(scale: Array) -> tuple[Array, Array]:
            samples = np.clip(np.ceil(scale[:, None] * weights), min_samples, max_samples)
            meets_bound = (fleet.gradient_variance / samples).sum(1) <= max_variance
            meets_min_image_count = population.rounds * samples.sum(1) >= min_image_count
            return samples, meets_bound & meets_min_image_count

        low_scale = (min_samples / weights).min(1)
        high_scale = (max_samples / weights).max(1)
        for _ in range(_BISECTION_COUNT):
            middle_scale = np.sqrt(low_scale * high_scale)
            _samples, is_feasible = compute_scaled_samples(middle_scale)
            low_scale = np.where(is_feasible, low_scale, middle_scale)
            high_scale = np.where(is_feasible, middle_scale, high_scale)
        return compute_scaled_samples(high_scale)

    def _evaluate_population(self, population: _Population) -> _Fitness:
        decoded = self._decode_population(population)
        flight_indices = decoded.flight_indices
        simulated_rounds = np.minimum(population.rounds, _MAX_SIMULATED_ROUNDS)
        events, is_usable = self._simulate_rounds(population, decoded, simulated_rounds)
        timeline = self._timeline

        # Extrapolate from the totals after half of the simulated rounds, and after all of them.
        half_rounds = simulated_rounds // 2
        round_indices = np.stack([np.maximum(half_rounds - 1, 0), simulated_rounds - 1])
        candidate_indices = np.arange(len(flight_indices))
        times_s = events.upload_end_s[round_indices, candidate_indices]
        equipment_j = timeline.compute_equipment_energy_j(flight_indices, events).cumsum(0)
        energies_j = timeline.get_flight_energy_j(flight_indices, times_s)
        half_j, last_j = energies_j + equipment_j[round_indices, candidate_indices]
        half_s, last_s = times_s
        remaining_ratio = ((population.rounds - simulated_rounds) / (simulated_rounds - half_rounds))[:, None]
        remaining_s = remaining_ratio * (last_s - half_s)
        remaining_j = remaining_ratio * (last_j - half_j) * _EXTRAPOLATED_ENERGY_MARGIN
        return_s, return_j = timeline.estimate_return_cost(flight_indices, last_s)
        time_s = (last_s + remaining_s + return_s).max(1)
        energy_j = (last_j + remaining_j + return_j) * _ENERGY_MARGIN

        required_budget_j = np.where(energy_j > self._fleet.energy_budget_j, energy_j, 0).max(1)
        is_straggler = events.upload_end_s == events.upload_end_s.max(2, keepdims=True)
        return _Fitness(
            required_budget_j=np.where(is_usable, required_budget_j, np.inf),
            time_s=np.where(is_usable, time_s, np.inf),
            straggler_fraction=is_straggler.mean(0),
        )

    def _simulate_rounds(
        self, population: _Population, decoded: _DecodedPopulation, round_counts: Array
    ) -> tuple[RoundEvents, Array]:
        """Return the events as [round, candidate, UAV], and whether each candidate is usable.

        A candidate is usable if it is feasible and completes its `round_counts` within the timeline. The timeline is
        doubled until `_min_usable_fraction` of the feasible candidates do.
        """
        flight_indices = decoded.flight_indices
        probability = self._probability[population.estimate_index, None]
        workload = RoundWorkload.from_samples(self._fleet, probability, decoded.samples, decoded.bandwidth_hz)
        while True:
            timeline = self._timeline
            rounds = [timeline.simulate_round(flight_indices, workload, None)]
            for _ in range(round_counts.max() - 1):
                rounds.append(timeline.simulate_round(flight_indices, workload, rounds[-1]))
            events = RoundEvents.stack(rounds)
            end_s = events.upload_end_s[round_counts - 1, np.arange(len(round_counts))]
            is_usable = decoded.is_feasible & (end_s < timeline.horizon_s[flight_indices]).all(1)
            if is_usable.sum() >= self._min_usable_fraction * decoded.is_feasible.sum():
                return events, is_usable
            self._build_timeline(2 * self._horizon_s)

    def _build_plan(self, population: _Population, index: int) -> Plan:
        decoded = self._decode_population(population.select_rows(np.array([index])))
        plan = Plan.from_columns(
            int(population.rounds[index]),
            float(self._probability[population.estimate_index[index]]),
            "continuous",
            samples=decoded.samples[0],
            bandwidth_hz=decoded.bandwidth_hz[0],
            altitude_m=self._altitude_m[decoded.flight_indices[0]],
            scan_speed_mps=self._speed_mps[decoded.flight_indices[0]],
        )
        return plan.model_copy(update={"launch_period_s": self._launch_period_s})
