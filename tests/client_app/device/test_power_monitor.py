import time
from pathlib import Path

import pytest

from client_app.device import power_monitor
from client_app.device.power_monitor import EnergyMeter, find_rail
from strategies.errors import BadInputError
from tests.support.device_fixtures import create_device, sense_round, write_inbox_file

ORIN_NX = {"in1_label": "VDD_IN", "in1_input": 5000, "curr1_input": 1200, "in2_label": "VDD_SOC", "in2_input": 5000}


@pytest.fixture(autouse=True)
def _use_fake_sysfs(monkeypatch, tmp_path):
    monkeypatch.setattr(power_monitor, "HWMON_DIRECTORY", tmp_path)


def write_chip(index, driver, **attributes):
    Path(f"hwmon{index}").mkdir(exist_ok=True)
    for name, value in {"name": driver, **attributes}.items():
        Path("temp").write_text(f"{value}\n")
        Path("temp").replace(f"hwmon{index}/{name}")  # atomically, as the kernel updates an attribute


def test_auto_selects_an_input_rail_only_if_it_is_unique():
    write_chip(0, "amdgpu", power1_label="PPT", power1_input=30_000_000)
    write_chip(1, "nct6775", in1_label="VIN", in1_input=12_000)
    assert find_rail("auto") is None
    write_chip(2, "ina3221", **ORIN_NX)
    assert find_rail("auto").read_value() == 6
    assert find_rail("off") is None
    write_chip(3, "ina238", label="VIN", power1_input=20_000_000)
    assert find_rail("auto") is None
    assert find_rail("VIN").read_value() == 20
    assert find_rail("amdgpu/power1").read_value() == 30


def test_error_for_an_unknown_rail_lists_the_available_ones():
    write_chip(0, "ina3221", **ORIN_NX)
    with pytest.raises(BadInputError, match=r"power_monitor: no rails .* VDD_IN \(ina3221/in1\), VDD_SOC"):
        sense_round(create_device(top_level_keys='power_monitor = "VDD_CAM"'), 1, 1)


def test_power_is_sampled_between_start_and_end():
    write_chip(0, "ina238", label="VIN", power1_input=0)
    with EnergyMeter(find_rail("auto")) as meter:
        start_s = time.monotonic()
        write_chip(0, "ina238", power1_input=10_000_000)
        time.sleep(0.3)
        write_chip(0, "ina238", power1_input=0)
        elapsed_s = time.monotonic() - start_s
    assert meter.energy_j == pytest.approx(10 * elapsed_s, rel=0.4)


@pytest.mark.parametrize(("final_reading", "expected_energy_j"), [(7_500_000, 2.5), (10, None), ("", None)])
def test_energy_counter_is_preferred_and_gives_no_energy_if_it_wraps_or_fails(final_reading, expected_energy_j):
    write_chip(0, "ina228", label="VIN", power1_input=1, energy1_input=5_000_000)
    with EnergyMeter(find_rail("auto")) as meter:
        write_chip(0, "ina228", energy1_input=final_reading)
    assert meter.energy_j == expected_energy_j


def test_round_reports_whether_its_energy_was_measured():
    write_chip(0, "ina3221", **ORIN_NX)
    device = create_device(top_level_keys="")
    write_inbox_file("a/1.npy", 1)
    write_inbox_file("a/2.npy", 2)
    start_s = time.monotonic()
    measured = sense_round(device, 1, 1)
    assert measured.is_energy_measured
    assert 0 < measured.energy_j < 6 * (time.monotonic() - start_s)

    Path("hwmon0/curr1_input").unlink()
    modelled = sense_round(device, 2, 5)
    assert not modelled.is_energy_measured
    assert modelled.energy_j == 2 * 1 / 10
    assert "energy is modelled" in modelled.warnings[0]


def add_ina3221(index, currents_ma):
    """Add a chip whose rails, by label, carry these currents at 10 V."""
    files = {}
    for channel, (label, current_ma) in enumerate(currents_ma.items(), 1):
        files |= {f"in{channel}_label": label, f"in{channel}_input": 10_000, f"curr{channel}_input": current_ma}
    write_chip(index, "ina3221", **files)


def test_agx_orin_rails_are_summed_unless_the_carrier_has_an_input_rail():
    add_ina3221(0, {"VDD_GPU_SOC": 400, "VDD_CPU_CV": 200})
    assert find_rail("auto") is None
    add_ina3221(0, {"VDD_GPU_SOC": 400, "VDD_CPU_CV": 200, "VIN_SYS_5V0": 100})
    add_ina3221(1, {"NC": 0, "VDDQ_VDD2_1V8AO": 50})
    assert find_rail("auto").read_value() == 7
    assert find_rail("VDD_CPU_CV").read_value() == 2
    write_inbox_file("a/1.npy", 1)
    assert sense_round(create_device(top_level_keys=""), 1, 1).is_energy_measured
    write_chip(2, "ina238", label="VIN", power1_input=9_000_000)
    assert find_rail("auto").read_value() == 9


def test_agx_xavier_rails_are_summed_over_both_chips():
    add_ina3221(0, {"GPU": 100, "CPU": 200, "SOC": 300})
    add_ina3221(1, {"CV": 400, "VDDRQ": 500, "SYS5V": 600})
    assert find_rail("auto").read_value() == 21
