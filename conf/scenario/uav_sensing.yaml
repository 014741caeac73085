# @package _global_
# Both papers: a policy sets the cameras and a planner the flights, with YOLO11n on synthetic scenes.
defaults:
  - uav
  - _self_
  - override /fleet: cameras
  - override /policy: paper

name: uav_sensing
wire_bits: 8
eval_every: 1
train:
  image_size: 128
