"""The quantities by which sensing runs, UAV runs and plans are compared."""

from typing import NamedTuple


class Quantity(NamedTuple):
    """A numeric column and how it is displayed."""

    column: str  # name in the CSV files; its suffix is the stored unit
    name: str
    unit: str = ""  # the displayed unit
    scale: float = 1  # converts the stored unit to the displayed unit

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


ROUND = Quantity("round", "round")
ROUNDS = Quantity("round", "rounds")
ACCURACY = Quantity("accuracy", "accuracy", "%", 100)
MAP50 = Quantity("map50", "mAP50")
WALL_TIME = Quantity("wall_s", "wall time", "s")
SENSING_ENERGY = Quantity("energy_j", "sensing energy", "J")
FLEET_ENERGY = Quantity("energy_j", "fleet energy", "MJ", 1e-6)
MISSION_TIME = Quantity("mission_time_s", "mission time", "min", 1 / 60)
TOTAL_TIME = Quantity("total_time_s", "total time", "s")


class ResultType(NamedTuple):
    """The quantities by which results of one type are compared."""

    name: str  # the value of the `kind` column in the CSV files
    title: str
    score: Quantity | None
    costs: tuple[Quantity, ...]  # the first is the objective of the corresponding paper
    x_axes: tuple[Quantity, ...] = ()  # the score is plotted against each of these

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        return (self.score, *self.costs) if self.score else self.costs

    @property
    def primary_quantity(self) -> Quantity:
        """The score, or the first cost if there is no score."""
        return self.quantities[0]


SENSING_RUN = ResultType(
    name="sensing",
    title="Sensing runs",
    score=ACCURACY,
    costs=(SENSING_ENERGY, ROUNDS, WALL_TIME),
    x_axes=(ROUND, SENSING_ENERGY),
)
UAV_RUN = ResultType(
    name="uav",
    title="UAV runs",
    score=MAP50,
    costs=(MISSION_TIME, FLEET_ENERGY, ROUNDS),
    x_axes=(ROUND, MISSION_TIME, FLEET_ENERGY),
)
MISSION_PLAN = ResultType(
    name="plan",
    title="Plans",
    score=None,
    costs=(
        TOTAL_TIME,
        Quantity("mean_time_s", "true mean", "s"),
        Quantity("worst_time_s", "without dropouts", "s"),
        FLEET_ENERGY,
        ROUNDS,
        Quantity("solve_time_s", "solved in", "s"),
    ),
)
RESULT_TYPES = (SENSING_RUN, UAV_RUN, MISSION_PLAN)
