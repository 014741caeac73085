import json
import subprocess
import sys
from pathlib import Path

import pytest

from client_app.device.config import DeviceConfig
from client_app.device.sample_store import UAV_IMAGE_KIND, Sample
from strategies.errors import BadInputError
from strategies.protocol.node_capabilities import NodeCapabilities
from tests.support.device_fixtures import create_device, sense_round, write_inbox_file

ROOT = Path(__file__).parents[3]
EXAMPLE_TOML = (ROOT / "examples" / "device.toml").read_text()
FORMAT_LINE_NUMBER = EXAMPLE_TOML.partition("format = 1")[0].count("\n") + 1


def parse_config(text, encoding="utf-8"):
    Path("node").mkdir(exist_ok=True)
    Path("node/device.toml").write_bytes(text.encode(encoding))
    return DeviceConfig.from_file(Path("node/device.toml"))


def test_capabilities_of_the_example_include_its_hardware_but_no_path(tmp_path):
    config = parse_config(EXAMPLE_TOML + '[uav]\nsource = "photos"\nwait_s = 3\nbattery_j = 9')
    assert config.data == tmp_path / "node/data"
    assert config.sensors["inbox"].source.folder == tmp_path / "node/inbox"
    capabilities_json = config.get_capabilities("unused").model_dump_json()
    capabilities = NodeCapabilities.model_validate_json(capabilities_json)
    assert capabilities.name == "gate-north"
    assert capabilities.uav == {"battery_j": 9}
    assert capabilities.sensing.max_samples == 50
    assert capabilities.sensing.sensors["camera"].get_rate_hz(2) == 5
    assert json.loads(capabilities_json).keys() == {"name", "sensing", "uav", "stored"}
    assert str(tmp_path) not in capabilities_json
    assert not config.data.exists()


def test_crlf_and_bom_are_accepted_but_utf_16_is_not():
    assert parse_config(EXAMPLE_TOML.replace("\n", "\r\n"), "utf-8-sig") == parse_config(EXAMPLE_TOML)
    with pytest.raises(BadInputError, match="UTF-8"):
        parse_config(EXAMPLE_TOML, "utf-16")


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("format = 1", "format = 2", "format: Input should be 1"),
        ("format = 1", "format = ", f"line {FORMAT_LINE_NUMBER},"),
        ("format = 1", "colour = 1", "colour: there is no such key"),
        ("max_samples = 50", "", "max_samples: a value is required"),
        ("max_power_w = 5", "max_power_w = nan", "max_power_w"),
        ("gate-north", "../x", "name"),
        ("1 = 15, 2 = 5", "1 = 15", "sensors.camera.rate_hz: resolution 2 needs an entry"),
        ("1 = 15, 2 = 5", "0.5 = 15", "sensors.camera.rate_hz: .* needs quotes"),
        ("1 = [320, 240], ", "", "sensors.camera.source.frame_px: resolution 1 needs an entry"),
        ('{ folder = "inbox" }', '"inbox"', "sensors.inbox.source: a table with a folder"),
        ('"inbox" }', '"inbox", camera = 0 }', "sensors.inbox.source.camera: there is no such key"),
        ("camera = 0", "camera = -1", "sensors.camera.source.camera: a camera's index"),
        ('teacher = "teacher"', "", "sensors.camera.source.teacher: a value is required"),
        (EXAMPLE_TOML, "", r"a \[sensors.NAME\] or a \[uav\] table is required"),
    ],
    ids=lambda text: text[:20],
)
def test_error_names_the_file_and_the_key(old_text, new_text, expected_message):
    with pytest.raises(BadInputError, match=f"^node/device.toml: .*{expected_message}"):
        parse_config(EXAMPLE_TOML.replace(old_text, new_text))


def test_capabilities_count_sensor_samples_but_not_uav_images():
    device = create_device()
    write_inbox_file("a/1.npy", 1)
    sense_round(device, 1, 5)
    with device.open_store() as store:
        store.write_batch_once("flight", 1, lambda batch: batch.add_sample(Sample(b"", "[]", UAV_IMAGE_KIND)))
    capabilities = device.get_capabilities("node-1")
    assert capabilities.name == "node-1"
    assert capabilities.stored == 1


@pytest.mark.slow
def test_app_and_config_modules_do_not_import_torch():
    code = "import sys, client_app.app, client_app.device.config; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
