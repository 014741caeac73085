_target_: uav.baselines.FixedFlightPlanner
setting: medium   # Table II: fast_high (9 m/s at 90 m), fast_low (9, 30), medium (5.5, 55), slow_high (1, 90) or slow_low (1, 25)
speed_mps: null   # instead of the setting's
altitude_m: null
