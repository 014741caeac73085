defaults:
  - data: scenes
  - model: yolo11n
  - train: detector
  - mission: paper
  - _self_

name: profile       # labels the profile
out: null           # its directory; null makes a new one under ./runs
runs: null          # a directory of detector runs with validation=true, to fit a learning curve to; the default mission is then theirs
measurements: null  # a CSV file of speed_mps, gsd_cm and confidence (0 to 1), instead of measuring model.checkpoint
speeds_mps: null    # where to measure, as lists; null is five values across the mission's limits
gsds_cm: null
images: 100         # at most, of the validation split (or else test), at each speed and GSD
timed_images: 64    # for timing training

train:
  image_size: null  # the checkpoint's, or else 640

hydra:
  help:
    app_name: fedsense profile
    header: "Usage: fedsense profile model.checkpoint=FILE | measurements=FILE | runs=DIRECTORY [KEY=VALUE | GROUP=OPTION]...\n"
    footer: "It writes mission/profiled.yaml, for `fedsense plan --config-dir DIRECTORY mission=profiled`.\n"
