"""Sorties as a table of straight legs, with the commands that are in force on each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import shapely

from uav.audit.geodesy import POSITION_TOLERANCE_M, Array, LocalFrame
from uav.audit.parsing import POSITION_COLUMNS, Column, Command
from uav.audit.violations import Violation, ViolationType

NAVIGATION_COMMANDS = (Command.WAYPOINT, Command.LOITER_TIME, Command.LAND, Command.TAKEOFF)


@dataclass(frozen=True)
class Legs:
    """One row for each navigation item: the leg that ends at its position."""

    file_name: Array
    item_index: Array
    uav_index: Array
    command: Array
    start_m: Array  # [leg, (east, north, altitude above the UAV's pad)]
    end_m: Array
    speed_mps: Array  # the commanded ground speed; NaN before the first speed command
    first_command_speed_mps: Array  # the same when only the first command after the preceding leg has run
    trigger_m: Array  # 0 while the camera is off
    hover_s: Array  # at the end of the leg

    @classmethod
    def from_items(cls, file_name: str, uav_index: int, items: Array, frame: LocalFrame) -> "Legs":
        """Build the legs of one sortie from its item table, which starts with home."""
        commands = items[:, Column.COMMAND]
        point_indices = np.flatnonzero(np.isin(commands, NAVIGATION_COMMANDS))
        horizontal_m = frame.project_positions(items[point_indices, POSITION_COLUMNS])
        points_m = np.column_stack([horizontal_m, items[point_indices, Column.ALTITUDE]])
        points_m[0, 2] = 0
        item_indices = point_indices[1:]

        def get_values_in_force(command: Command, column: Column, initial_value: float, at_indices: Array) -> Array:
            command_indices = np.flatnonzero(commands == command)
            values = np.append(initial_value, items[command_indices, column])
            return np.asarray(values[command_indices.searchsorted(at_indices)])

        return cls(
            file_name=np.full(len(item_indices), file_name, object),
            item_index=item_indices,
            uav_index=np.full(len(item_indices), uav_index),
            command=commands[item_indices],
            start_m=points_m[:-1],
            end_m=points_m[1:],
            speed_mps=get_values_in_force(Command.CHANGE_SPEED, Column.PARAM2, np.nan, item_indices),
            first_command_speed_mps=get_values_in_force(
                Command.CHANGE_SPEED, Column.PARAM2, np.nan, np.minimum(point_indices[:-1] + 2, item_indices)
            ),
            trigger_m=get_values_in_force(Command.TRIGGER_DISTANCE, Column.PARAM1, 0, item_indices),
            hover_s=items[item_indices, Column.PARAM1],
        )

    @classmethod
    def concatenate(cls, tables: Sequence["Legs"]) -> "Legs":
        return cls(*(np.concatenate([getattr(table, field.name) for table in tables]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.command)

    def select_rows(self, index: Array) -> "Legs":
        return Legs(*(getattr(self, field.name)[index] for field in fields(self)))

    def drop_duplicates(self) -> "Legs":
        """Keep the first of the legs that have the same end points, in either direction, and trigger distance."""
        offset_m = self.end_m - self.start_m
        is_reversed = offset_m @ [1, np.e, np.pi] < 0  # any direction that no leg is perpendicular to
        columns = [self.uav_index, self.trigger_m, self.start_m + self.end_m]
        keys = np.column_stack([*columns, np.where(is_reversed[:, None], -offset_m, offset_m)])
        row_bytes = np.rint(1000 * keys).astype(np.int64).view(f"V{8 * keys.shape[1]}")
        _, first_indices = np.unique(row_bytes, return_index=True)
        return self.select_rows(np.sort(first_indices))

    @cached_property
    def horizontal_length_m(self) -> Array:
        return np.asarray(np.hypot(*(self.end_m - self.start_m).T[:2]))

    @cached_property
    def is_vertical(self) -> Array:
        """True for a hover too."""
        return self.horizontal_length_m <= POSITION_TOLERANCE_M

    @cached_property
    def is_capturing(self) -> Array:
        return (self.trigger_m > 0) & ~self.is_vertical

    @cached_property
    def starts_early(self) -> Array:
        """Whether ArduCopter starts the leg before the preceding waypoint, and so before the commands that follow it.

        This and `entry_speed_mps` need whole sorties.
        """
        ends_in_motion = (self.command == Command.WAYPOINT) & (self.hover_s == 0)
        return np.asarray(np.roll(ends_in_motion, 1) & (self.command != Command.LAND))

    @cached_property
    def entry_speed_mps(self) -> Array:
        """The commanded ground speed when ArduCopter plans the leg. From rest, it runs one command before that."""
        return np.where(self.starts_early, np.roll(self.speed_mps, 1), self.first_command_speed_mps)

    @cached_property
    def ground_tracks(self) -> Array:
        """A two-dimensional geometry for each leg: a line, or a point if it is vertical."""
        geometries = np.array(shapely.linestrings(np.stack([self.start_m[:, :2], self.end_m[:, :2]], axis=1)))
        geometries[self.is_vertical] = shapely.points(self.end_m[self.is_vertical, :2])
        return geometries

    @cached_property
    def spatial_index(self) -> shapely.STRtree:
        return shapely.STRtree(self.ground_tracks)

    def format_location(self, row: int) -> str:
        return f"{self.file_name[row]}, item {self.item_index[row]}"

    def report_excess(
        self, violation_type: ViolationType, excess: Array, describe_row: Callable[[int], str]
    ) -> Iterator[Violation]:
        """Yield one violation for each file that has a positive `excess`, at the leg where it is largest."""
        rows = np.flatnonzero(excess > 0)
        worst_rows = {self.file_name[row]: row for row in rows[np.argsort(excess[rows], kind="stable")].tolist()}
        for row in sorted(worst_rows.values()):
            yield Violation(violation_type, f"{self.format_location(row)}: {describe_row(row)}")
