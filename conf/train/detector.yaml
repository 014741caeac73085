image_size: 640       # the longer side, a multiple of 32
batch_size: 8
optimiser: muon       # muon, adamw or sgd
learning_rate: 0.016  # the peak of one schedule over all rounds
warmup_share: 0.03    # of the run; after it the rate falls linearly to 0
weight_decay: 0.02
precision: auto       # bfloat16 where the processor has it, else float32; or name one
processor: auto       # auto, cpu or cuda
augment:              # Ultralytics' settings of these names
  hsv_h: 0
  hsv_s: 0
  hsv_v: 0.4
  degrees: 0
  translate: 0.1
  scale: 0.25
  fliplr: 0.5
  flipud: 0.5
  mosaic: 0
