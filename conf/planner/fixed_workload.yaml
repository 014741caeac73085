_target_: uav.baselines.FixedWorkloadPlanner
samples: 150  # the paper tries 100, 150 and 200
