# Cameras for a mission, in the format of paper.yaml. All values are assumed.
# The variance noise_figure / (power × resolution) is that of a pixel value from 0 to 1 at train.image_size.
modalities:  # the image interval is 1 / rate_hz, but at least mission.camera.interval_s
  standard: {noise_figure: 0.02, rate_hz: 1}
  low_noise: {noise_figure: 0.004, rate_hz: 0.8}
groups:
  single: {share: 1, sensors: [standard]}
  dual: {share: 1, sensors: [standard, low_noise]}
resolutions: [1, 2, 4]  # in proportion to the pixel count; the highest has the array of mission.camera
max_power_w: 4
max_samples: 60     # the valid images that the policy may request in a round; an accumulate plan may add more
initial_samples: 0
