# The paper's mission for training on a dataset. Its sequential plan is the same; these limits constrain the continuous one.
defaults:
  - paper
  - _self_

compute:
  min_samples: 119    # the sequential plan's workload, for each UAV and round
flight:
  min_altitude_m: 23  # sees the 0.83 cm/px of a dataset; a lower and faster flight gains no detail, and adds blur
