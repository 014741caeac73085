"""The checks of device.toml that `fedsense doctor` runs. They ingest no sample and create no store."""

import os
from collections.abc import Iterator
from pathlib import Path

from client_app.device.config import DeviceConfig
from client_app.device.power_monitor import find_rail
from client_app.device.source import add_import_path
from client_app.device.source_config import CameraSourceConfig, DirectorySourceConfig, SourceConfig, check_teacher_run
from strategies.common.instantiation import load_target
from strategies.errors import BadInputError, convert_input_errors


def check_device_file(file: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and the result of each check that passes. Raise RunError at the first that fails."""
    config = DeviceConfig.from_file(file)
    stored_count = config.get_capabilities("node").stored
    yield "data", str(_check_data_directory(config.data))

    add_import_path(config.directory)
    for name, sensor in config.sensors.items():
        with convert_input_errors(f"sensors.{name}.source"):
            _check_source(sensor.source)
        if isinstance(sensor.source, CameraSourceConfig) and not isinstance(sensor.source.camera, str):  # not a URL
            yield f"camera {name}", str(sensor.source.camera)

    with convert_input_errors("power_monitor"):
        energy_source = _describe_energy_source(config.power_monitor)
    summary = []
    if config.sensors:
        summary += [f"sensors {', '.join(config.sensors)}", f"{stored_count} samples stored", f"energy {energy_source}"]
    if config.uav is not None:
        summary.append("a UAV")
    yield "device", "; ".join(summary)


def _check_data_directory(data_directory: Path) -> Path:
    """Return `data_directory` or its nearest existing parent, which must be a writable directory."""
    existing_path = next(path for path in (data_directory, *data_directory.parents) if path.exists())
    if not (existing_path.is_dir() and os.access(existing_path, os.W_OK)):
        raise BadInputError(f"data: {existing_path} is not a directory in which this user can write")
    return existing_path


def _check_source(source: SourceConfig) -> None:
    if isinstance(source, DirectorySourceConfig):
        source.check_directory()
    elif not isinstance(source, CameraSourceConfig):
        load_target(source)
    elif isinstance(source.teacher, Path):
        check_teacher_run(source.teacher)
    else:
        load_target(source.teacher)


def _describe_energy_source(power_monitor: str) -> str:
    rail = find_rail(power_monitor)
    if rail and rail.read_value() >= 0:
        return f"measured at {rail.label or rail.channel}"
    return "modelled"
