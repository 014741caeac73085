"""Measures energy with a board's power monitor, through Linux's hwmon interface."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

HWMON_DIRECTORY = Path("/sys/class/hwmon")
_INPUT_RAIL_LABELS = ("VDD_IN", "POM_5V_IN", "VIN")  # Jetsons' labels for the rail that supplies the entire board
# Modules without an input rail, and the rails that add up to their input. AGX Orin's VDDQ_VDD2_1V8AO is
# assumed to be supplied by VIN_SYS_5V0, so it is not added.
_MODULE_RAIL_LABELS = {
    "AGX Orin": ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),
    "AGX Xavier": ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),
}
_SAMPLING_PERIOD_S = 0.02


class Rail(NamedTuple):
    label: str
    channel: str  # such as ina238/power1, which names a rail that has no label
    files: tuple[Path, ...]  # one in µJ for an energy counter; otherwise one in µW, or two in mV and mA
    is_energy_counter: bool

    def read_value(self) -> float:
        """Return an energy counter's value in J, or any other rail's power in W."""
        return math.prod(int(file.read_text()) for file in self.files) / 1e6


class RailSum(NamedTuple):
    """Parallel rails, which together carry a module's input power."""

    rails: tuple[Rail, ...]
    is_energy_counter: bool = False

    @property
    def label(self) -> str:
        return " + ".join(rail.label for rail in self.rails)

    @property
    def channel(self) -> str:
        return " + ".join(rail.channel for rail in self.rails)

    def read_value(self) -> float:
        """Return the total power in W."""
        return sum(rail.read_value() for rail in self.rails)


def find_rail(power_monitor: str) -> Rail | RailSum | None:
    """Find the rail that device.toml's `power_monitor` names, which must exist.

    For "auto", return the input rail if there is just one, or the sum of a known module's rails if there is none.
    """
    if power_monitor == "off":
        return None
    rails = [rail for directory in sorted(HWMON_DIRECTORY.glob("hwmon*")) for rail in _list_rails(directory)]
    accepted_names = _INPUT_RAIL_LABELS if power_monitor == "auto" else (power_monitor,)
    matches = [rail for rail in rails if rail.label in accepted_names or rail.channel in accepted_names]
    if len({(rail.files[0].parent, rail.label) for rail in matches}) == 1:
        return matches[0]  # the energy counter, if the chip also reports this rail's power
    if power_monitor == "auto":
        return None if matches else _find_module_rails(rails)
    available = ", ".join(f"{rail.label} ({rail.channel})" if rail.label else rail.channel for rail in rails)
    raise ValueError(
        f"{len(matches) or 'no'} rails are named {power_monitor!r}; this machine has {available or 'none'}"
    )


def _find_module_rails(rails: list[Rail]) -> RailSum | None:
    for labels in _MODULE_RAIL_LABELS.values():
        module_rails = tuple(rail for rail in rails if rail.label in labels and not rail.is_energy_counter)
        if sorted(rail.label for rail in module_rails) == sorted(labels):
            return RailSum(module_rails)
    return None


def _list_rails(chip_directory: Path) -> Iterator[Rail]:
    """Yield the rails of one hwmon chip, energy counters first."""
    driver = _read_attribute(chip_directory / "name")
    patterns = ["energy*_input", "power*_input"]
    if driver == "ina3221":  # only there do inN and currN belong to one rail; its in4 and above are shunt voltages
        patterns.append("in[123]_input")
    for pattern in patterns:
        for file in sorted(chip_directory.glob(pattern)):
            channel = file.name.removesuffix("_input")
            files = [file]
            if channel.startswith("in"):
                files.append(chip_directory / file.name.replace("in", "curr", 1))
            label = _read_attribute(chip_directory / f"{channel}_label") or _read_attribute(chip_directory / "label")
            yield Rail(label, f"{driver}/{channel}", tuple(files), is_energy_counter=channel.startswith("energy"))


def _read_attribute(file: Path) -> str:
    """Return the text of a sysfs attribute, or "" if it cannot be read."""
    with suppress(OSError, ValueError):
        return file.read_text().strip()
    return ""


class EnergyMeter:
    """A context manager that measures the energy through `rail` on a background thread.

    Attributes:
        energy_j: The energy so far. It is None if there is no rail, or if a reading failed.
    """

    def __init__(self, rail: Rail | RailSum | None) -> None:
        self.energy_j: float | None = None
        self._rail = rail
        self._last_time_s = 0.0
        self._last_value = 0.0
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._poll_rail, daemon=True)

    def __enter__(self) -> Self:
        if self._rail:
            with suppress(OSError, ValueError):
                self._last_time_s = time.monotonic()
                self._last_value = self._rail.read_value()
                self.energy_j = 0.0
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def _poll_rail(self) -> None:
        """Accumulate the energy until a reading fails, or until the first reading after the context exits."""
        is_stopped = False
        while self._rail and self.energy_j is not None and not is_stopped:
            is_stopped = self._stop_event.wait(_SAMPLING_PERIOD_S)
            increment_j = self._measure_increment_j(self._rail)
            self.energy_j = None if increment_j is None else self.energy_j + increment_j

    def _measure_increment_j(self, rail: Rail | RailSum) -> float | None:
        """Return the energy since the last reading, or None if it is unknown."""
        time_s = time.monotonic()
        try:
            value = rail.read_value()
        except (OSError, ValueError):
            return None
        if rail.is_energy_counter:
            increment_j = value - self._last_value
        else:
            increment_j = (value + self._last_value) / 2 * (time_s - self._last_time_s)
        self._last_time_s = time_s
        self._last_value = value
        return increment_j if increment_j >= 0 else None  # a counter may wrap around, at an unspecified value
