"""The assignment of real UAVs to the areas of a mission."""

import json

import pytest

from strategies.coordination.uav_assignment import assign_nodes_to_mission
from strategies.protocol.node_capabilities import NodeCapabilities
from uav.planning import load_mission, plan_mission


def create_nodes(**uav_tables):
    return [NodeCapabilities(name=name, uav=table) for name, table in uav_tables.items()]


def test_the_plan_respects_the_limits_and_equipment_that_the_uavs_report(config):
    uav_overrides = "+mission.uavs.0.node=b", "+mission.uavs.0.camera.power_w=3"
    original_mission = config("scenario=uav", "mission.airframe.energy_budget_j=null", *uav_overrides).mission
    nodes = create_nodes(
        a={"limits": {"max_speed_mps": 5}}, b={"limits": {"max_altitude_m": 20}, "camera": {"interval_s": 2}}
    )
    original_plan = plan_mission(original_mission, schedule="sequential").evaluation.plan
    assert original_plan.get_column("altitude_m").min() > 20
    assert original_plan.get_column("scan_speed_mps").min() > 5

    mission = assign_nodes_to_mission(original_mission, nodes)
    assert assign_nodes_to_mission(mission, nodes) == mission
    result = plan_mission(mission, schedule="sequential")
    uavs = [(uav.node, uav.x_m, uav.camera.interval_s, uav.camera.power_w) for uav in result.mission.uavs]
    assert uavs == [("a", -70, 1, 0.5), ("b", 70, 2, 3)]
    assert result.evaluation.plan.get_column("altitude_m").max() <= 20
    assert result.evaluation.plan.get_column("scan_speed_mps").max() <= 5


def test_a_smaller_fleet_flies_the_areas_that_name_its_nodes(config):
    mission = assign_nodes_to_mission(config("scenario=uav", "+mission.uavs.1.node=a").mission, create_nodes(a={}))
    assert [uav.x_m for uav in load_mission(mission).uavs] == [-70]


@pytest.mark.parametrize("node_names", [["a"], ["a", "b", "c"]])
def test_fields_are_divided_among_the_available_nodes(config, tmp_path, node_names):
    ring = [[9.0005, 52.0005], [9.003, 52.0005], [9.003, 52.002], [9.0005, 52.002], [9.0005, 52.0005]]
    site_file = tmp_path / "field.geojson"
    site_file.write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    server_position = "mission.ground.server_latitude_deg=52", "mission.ground.server_longitude_deg=9"
    mission = config("scenario=uav", f"mission.ground.file={site_file}", *server_position).mission
    nodes = create_nodes(**{name: {} for name in node_names})
    uavs = load_mission(assign_nodes_to_mission(mission, nodes)).uavs
    assert [uav.node for uav in uavs] == node_names
    assert sum(uav.length_m * uav.width_m for uav in uavs) == pytest.approx(171.7 * 166.9, rel=0.01)


@pytest.mark.parametrize(
    ("uav_tables", "expected_message"),
    [
        ({"a": {}}, r"lists 2 areas.*\+mission.uavs.0.node=a"),
        ({"a": {}, "b": {}, "c": {}}, "no unassigned area for node c"),
        ({"a": {}, "b": None}, "node b cannot fly"),
        ({"a": {}, "b": {"camera": {"zoom": 2}}}, "node b: uav.camera.zoom: there is no such key"),
        ({"a": {"battery": {"reserve_share": 1}}, "b": {}}, "node a: uav.battery.reserve_share"),
        (
            {"a": {"limits": {"min_altitude_m": 40}}, "b": {"limits": {"max_altitude_m": 30}}},
            "node a is 40.*node b, 30",
        ),
    ],
)
def test_a_fleet_that_does_not_match_the_mission_is_rejected_with_the_reason(config, uav_tables, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        assign_nodes_to_mission(config("scenario=uav").mission, create_nodes(**uav_tables))
