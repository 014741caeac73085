_target_: sensing.baselines.FixedPolicy
modality: null    # the least noisy on board
resolution: null  # the highest
power_w: null     # the highest
samples: null     # the most allowed
