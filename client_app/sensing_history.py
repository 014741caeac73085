"""The sample count, sensor and noise variance of each round, for the simulated devices of one node."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from flwr.app import RecordDict
from numpy.typing import NDArray

from learning.data.dataset import Indices
from strategies.protocol.messages import from_state_record, to_state_record

# Checkpoints store the history under these names, as `ledger.totals` and so on.
HISTORY_RECORD_KEY = "ledger"  # in `Context.state`
_SERIALISED_NAMES = {"cumulative_counts": "totals", "sensor_indices": "sensors", "variances": "variances"}


@dataclass(frozen=True)
class SensingHistory:
    """Arrays [device, round]. Round 0 is the initial dataset, which is noise-free."""

    cumulative_counts: Indices  # D_{n,t}
    sensor_indices: NDArray[np.int16]
    variances: NDArray[np.float32]  # c₁/(p·q)

    @classmethod
    def from_initial_samples(cls, sample_counts: Indices, sensor_indices: NDArray[np.int16]) -> Self:
        variances = np.zeros((len(sensor_indices), 1), dtype=np.float32)
        return cls(sample_counts[:, None], sensor_indices[:, None], variances)

    @classmethod
    def from_state(cls, state: RecordDict) -> Self:
        arrays = from_state_record(state.array_records[HISTORY_RECORD_KEY])
        return cls(**{field: arrays[name] for field, name in _SERIALISED_NAMES.items()})

    def save_to_state(self, state: RecordDict) -> None:
        arrays = {name: getattr(self, field) for field, name in _SERIALISED_NAMES.items()}
        state[HISTORY_RECORD_KEY] = to_state_record(arrays)

    @property
    def never_reported(self) -> NDArray[np.bool_]:
        """Mask of the devices without any report, which the server's copy marks with a negative count."""
        return np.less(self.cumulative_counts[:, 0], 0)

    def fill_unreported_devices(self, initial: "SensingHistory") -> "SensingHistory":
        """Return a history in which the devices that never reported have their `initial` values in every round."""
        mask = self.never_reported[:, None]
        return SensingHistory(
            np.where(mask, initial.cumulative_counts, self.cumulative_counts),
            np.where(mask, initial.sensor_indices, self.sensor_indices),
            np.where(mask, initial.variances, self.variances),
        )

    def add_round(
        self,
        round_number: int,
        sample_counts: Indices,
        sensor_indices: NDArray[np.int16],
        variances: NDArray[np.float32],
    ) -> "SensingHistory":
        """Return the history up to `round_number`, in which the devices sense `sample_counts` new samples: eq. (1).

        A repeated round replaces its earlier entry, and a missed round adds no samples.
        """
        column_count = self.cumulative_counts.shape[1]
        earlier_rounds: slice | Indices = slice(round_number)
        if round_number > column_count:  # each missed round repeats the last column
            earlier_rounds = np.arange(round_number).clip(max=column_count - 1)
        earlier_counts = self.cumulative_counts[:, earlier_rounds]
        return SensingHistory(
            np.column_stack([earlier_counts, earlier_counts[:, -1] + sample_counts]),
            np.column_stack([self.sensor_indices[:, earlier_rounds], sensor_indices]),
            np.column_stack([self.variances[:, earlier_rounds], variances]),
        )

    def find_rounds(self, row: int, sample_indices: Indices) -> Indices:
        """Return the round in which the device in `row` sensed each of `sample_indices`."""
        return np.searchsorted(self.cumulative_counts[row], sample_indices, side="right")
