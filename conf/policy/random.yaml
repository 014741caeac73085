_target_: sensing.baselines.RandomPolicy
