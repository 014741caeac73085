_target_: uav.baselines.RandomBandwidthPlanner
seed: ${seed}
