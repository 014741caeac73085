# Assumed: every device carries one sensor for each view of the data, all alike but for what they see.
modalities:
  each_view: {noise_figure: 1.0, rate_hz: 10}  # an entry with a view's own name replaces it
groups:
  all: {share: 1, sensors: [each_view]}
resolutions: [1, 2, 4]
max_power_w: 1
max_samples: 10
