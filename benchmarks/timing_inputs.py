"""Synthetic inputs for benchmarks.timings. `scale` is 1 for a typical input, and 10 for one ten times as large."""

import json
from pathlib import Path

import cv2
import numpy as np
import yaml

import conf

CLASS_COUNT = 10


def write_table(
    directory: Path, scale: int, row_count: int = 5000, column_count: int = 50, name: str = "table"
) -> Path:
    """Write a CSV file of `row_count` × `scale` samples from Gaussian classes."""
    rng = np.random.default_rng(column_count)
    labels = np.arange(row_count * scale) % CLASS_COUNT
    class_means = rng.normal(size=(CLASS_COUNT, column_count))
    values = class_means[labels] + rng.normal(size=(len(labels), column_count))
    header = ",".join([*(f"x{column}" for column in range(column_count)), "label"])
    file = directory / f"{name}.csv"
    np.savetxt(file, np.c_[values, labels], "%.5g", ",", header=header, comments="")
    return file


def write_views(directory: Path, scale: int) -> Path:
    """Write three views of 2,000 × `scale` samples."""
    root = directory / "views"
    root.mkdir()
    for column_count in (20, 60, 200):
        write_table(root, scale, 2000, column_count, f"view{column_count}")
    return root


def write_images(directory: Path, scale: int) -> Path:
    """Write 1,000 × `scale` JPEGs of 320 × 240, in a subdirectory for each class."""
    rng = np.random.default_rng(0)
    root = directory / "images"
    for index in range(1000 * scale):
        file = root / str(index % CLASS_COUNT) / f"{index}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(file), cv2.resize(rng.integers(256, size=(12, 16, 3), dtype=np.uint8), (320, 240)))
    return root


def write_flights(directory: Path, scale: int) -> Path:
    """Write 25 × `scale` measurements, whose confidence decreases with speed and GSD."""
    speeds_mps, gsds_cm = np.random.default_rng(0).uniform([1, 0.3], [30, 3], (25 * scale, 2)).T
    confidences = 0.98 - 0.003 * speeds_mps - 0.05 * gsds_cm
    file = directory / "flights.csv"
    rows = np.c_[speeds_mps, gsds_cm, confidences]
    np.savetxt(file, rows, "%.5g", ",", header="speed_mps,gsd_cm,confidence", comments="")
    return file


def write_mission(directory: Path, scale: int) -> list[str]:
    """Write a mission of 3 × `scale` UAVs over random rectangles in a grid around the server. Return its overrides."""
    rng = np.random.default_rng(7)
    uav_count = 3 * scale
    cells = sorted(np.ndindex(4, 4), key=lambda cell: np.hypot(*cell))
    corners_m = [
        (x_sign * (50 + 190 * column), y_sign * (50 + 190 * row))
        for column, row in cells
        for x_sign in (1, -1)
        for y_sign in (1, -1)
    ]
    mission = yaml.safe_load((Path(conf.__file__).parent / "mission" / "paper.yaml").read_text())
    mission["uavs"] = [
        {"x_m": x_m, "y_m": y_m, "length_m": rng.uniform(120, 180), "width_m": rng.uniform(120, 180)}
        for x_m, y_m in corners_m[:uav_count]
    ]
    mission["radio"]["bandwidth_hz"] = 3e6 * uav_count
    mission["airframe"]["energy_budget_j"] = 2e7
    mission["convergence"]["heterogeneity"] *= 0.84**uav_count  # otherwise the bound allows no plan
    (directory / "mission").mkdir()
    (directory / "mission" / "timed.yaml").write_text(yaml.safe_dump(mission))
    return [f"hydra.searchpath=[file://{directory}]", "mission=timed"]


def write_fields(directory: Path, scale: int) -> list[str]:
    """Write 3 × `scale` star-shaped fields of 40 vertices, which two UAVs share. Return the overrides."""
    rng = np.random.default_rng(7)
    angles_rad = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    cells = sorted(np.ndindex(6, 6), key=lambda cell: np.hypot(cell[0] - 2.4, cell[1] - 2.4))
    features = []
    for cell in cells[: 3 * scale]:
        centre_m = 170 * (np.array(cell) - 2.5)
        ring_m = centre_m + rng.uniform(60, 80, (40, 1)) * np.c_[np.cos(angles_rad), np.sin(angles_rad)]
        ring_deg = (np.array([11, 48]) + ring_m / [74_600, 111_200]).tolist()  # metres per degree at 48° N
        geometry = {"type": "Polygon", "coordinates": [[*ring_deg, ring_deg[0]]]}
        features.append({"type": "Feature", "geometry": geometry})
    file = directory / "fields.geojson"
    file.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    server_position = ("mission.ground.server_latitude_deg=48", "mission.ground.server_longitude_deg=11")
    return [f"mission.ground.file={file}", *server_position, "mission.airframe.energy_budget_j=null", "wire_bits=8"]
