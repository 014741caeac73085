"""Real UAV nodes with synthetic images, in the working directory."""

from pathlib import Path

import cv2
import numpy as np

from client_app.device.config import DeviceConfig
from tests.support.run_files import read_table

CLASS_NAMES = ["vehicle", "tent", "solar panel"]
BOX = "0.5 0.5 0.25 0.5\n"
SINGLE_UAV = "+mission.uavs.1.node=node-0"


def create_uav_node(node_name, source_keys="", uav_keys="wait_s = 0", top_level_keys="", settle_s=0):
    """Write device.toml from these TOML fragments, and return its config."""
    Path(node_name, "inbox").mkdir(parents=True, exist_ok=True)
    source_table = f'[uav.source]\nfolder = "inbox"\nsettle_s = {settle_s}\n{source_keys}'
    Path(node_name, "device.toml").write_text(f"{top_level_keys}\n[uav]\n{uav_keys}\n{source_table}")
    return DeviceConfig.from_file(Path(node_name, "device.toml"))


def write_images(node_name, *image_ids, label=f"0 {BOX}"):
    """Write noise images that have their ID in the first pixel, and label files unless `label` is None."""
    inbox = Path(node_name, "inbox")
    (inbox / "images").mkdir(exist_ok=True)
    for image_id in image_ids:
        pixels = np.random.default_rng(image_id).integers(256, size=(48, 64, 3), dtype=np.uint8)
        pixels[0, 0] = image_id
        (inbox / f"images/{image_id:03}.png").write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
        if label is not None:
            (inbox / "labels").mkdir(exist_ok=True)
            (inbox / f"labels/{image_id:03}.txt").write_text(label)


def read_device_column(run_directory, column, device):
    return [row[column] for row in read_table(run_directory, "devices") if row["device"] == str(device)]
