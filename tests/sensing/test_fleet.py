import pytest


@pytest.mark.parametrize(
    ("device_count", "group_sizes"),
    [(10, [4, 3, 3]), (1000, [400, 300, 300]), (1, [1, 0, 0]), (3, [1, 1, 1]), (5, [2, 2, 1])],
)
def test_group_sizes_follow_the_paper_proportions(config, device_count, group_sizes):
    single_count, dual_count, triple_count = group_sizes
    expected = [["m1"]] * single_count + [["m1", "m2"]] * dual_count + [["m1", "m2", "m3"]] * triple_count
    assert [list(device.sensors) for device in config().fleet.build_devices(device_count)] == expected


def test_fractional_shares_give_the_requested_device_count(config):
    overrides = ("fleet.groups.single.share=0.1", "fleet.groups.dual.share=0.2", "fleet.groups.triple.share=0.7")
    fleet = config(*overrides).fleet
    for device_count in range(1, 200):
        assert len(fleet.build_devices(device_count)) == device_count
    assert [device.group for device in fleet.build_devices(10)] == ["single"] + ["dual"] * 2 + ["triple"] * 7


def test_group_overrides_the_fleet_limits(config):
    group_overrides = ("+fleet.groups.dual.max_power_w=3", "+fleet.groups.dual.initial_samples=0")
    devices = config("fleet.initial_samples=9", *group_overrides).fleet.build_devices(3)
    assert [(device.max_power_w, device.initial_samples) for device in devices] == [(1, 9), (3, 0), (1, 9)]
