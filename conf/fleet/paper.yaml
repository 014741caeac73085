# Section V of the sensing paper.
modalities:  # noise_figure is c₁, by default 1; rate_hz is samples per second, or a map by resolution
  m1: {noise_figure: 1.0, rate_hz: 20}
  m2: {noise_figure: 0.5, rate_hz: 10}
  m3: {noise_figure: 0.2, rate_hz: 1}
groups:  # a group may set its own value for any of the four keys below
  single: {share: 4, sensors: [m1]}
  dual: {share: 3, sensors: [m1, m2]}
  triple: {share: 3, sensors: [m1, m2, m3]}
resolutions: [1, 2, 4]
max_power_w: 1
max_samples: 50     # per round
initial_samples: 0  # clean and free; ours: the paper gives none
