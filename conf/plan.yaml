defaults:
  - _self_
  - planner: exact
  - mission: paper
  - drone: null

name: plan  # labels the plan
out: null   # its directory; null makes a new one under ./runs
seed: 0     # for planner=random_bandwidth
schedule: null  # sequential, continuous or accumulate; null takes the faster of the first two
wire_bits: 32   # 32, 16 or 8

hydra:
  help:
    app_name: fedsense plan
    header: "Usage: fedsense plan [-m] [KEY=VALUE | GROUP=OPTION]...\n"
    footer: "Your own mission: --config-dir DIRECTORY mission=NAME reads DIRECTORY/mission/NAME.yaml.\n"
