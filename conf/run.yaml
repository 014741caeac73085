defaults:
  - _self_
  - data: digits
  - partition: iid
  - model: auto
  - fleet: paper
  - policy: paper
  - mission: null
  - planner: null
  - train: classifier
  - objective: plain
  - server: fedavg
  - theory: default
  - scenario: digits
  - drone: null

name: run          # ends the name of a new run directory; a scenario sets it
out: null          # the run directory; null creates one under ./runs
resume: null       # the directory of a run to continue
checkpoint_s: 10   # the interval between checkpoints; 0 saves after every round
engine: local      # local or flower
nodes: null        # for engine=flower; null is one per GPU, or else per two cores
ray_address: null  # HOST:PORT of a Ray cluster for engine=flower; null starts a Ray for the run
deadline_s: 3600   # how long a deployed round waits for complete replies
outage_timeout_s: null  # how long a round waits for a node without a heartbeat; null is 120, or for real UAVs deadline_s
quorum: 0.5        # the fraction of nodes, rounded up, that a deployed round needs; a simulation needs all
seed: 0            # determines the partition, initial weights, noise, mini-batches and random choices
rounds: 100        # T; for a mission, null is the round count of its plan
devices: 10        # N; a mission has one per UAV
fraction: 1.0      # the fraction of devices sampled to train in each round; all of them sense
schedule: null     # for a mission: sequential, continuous or accumulate; null takes the faster of the first two, or with a policy the fastest
wire_bits: 32      # bits per weight in the messages, in both directions: 32, 16 or 8
eval_every: 1      # rounds between evaluations; the last round is always evaluated, and with 0 only that
validation: false  # true evaluates on validation data (a sixth of the training data), for tuning

hydra:
  help:
    app_name: fedsense run
    header: "Usage: fedsense run [-m] [KEY=VALUE | GROUP=OPTION]...\n"
    footer: "-m sweeps over comma-separated values. --hydra-help lists Hydra's other flags.\n"
