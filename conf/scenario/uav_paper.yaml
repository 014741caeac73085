# @package _global_
# Section V of the UAV paper: its algorithm, YOLO11x and SGD. It is meant for a GPU.
# The paper's images are not ours to ship, so it runs on synthetic scenes unless you add data=yolo data.root=DIRECTORY.
defaults:
  - uav
  - _self_
  - override /model: yolo11x
  - override /planner: ao

name: uav_paper
schedule: sequential
wire_bits: 32
eval_every: 1
train:  # the paper gives none of these values; they are Ultralytics' defaults
  image_size: 640
  optimiser: sgd
  learning_rate: 0.01
  weight_decay: 0.0005
