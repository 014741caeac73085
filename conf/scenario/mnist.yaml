# @package _global_
# Section V of the sensing paper, on full MNIST.
defaults:
  - override /data: mnist

name: mnist
eval_every: 5
