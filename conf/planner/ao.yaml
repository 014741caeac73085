_target_: uav.ao.AoPlanner
tolerance: 0.0001       # δ; the paper gives none
repair_altitude: false  # true lowers each UAV to the least altitude for its track count; the paper does not
stop_early: true        # false tries every N that the battery allows, as the paper does
