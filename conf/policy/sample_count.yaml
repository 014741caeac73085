defaults:
  - paper  # its weights
  - _self_

_target_: sensing.paper.SampleCountPolicy
