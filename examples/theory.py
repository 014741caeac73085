"""python examples/theory.py

Evaluates the sensing paper's convergence theory for a sensing schedule, without training. All values are made up.
"""

import numpy as np

from sensing import theory
from sensing.optimiser import Weights, saturation_threshold

ROUND_COUNT = 200
DEVICE_COUNT = 10
MAX_POWER_W = 1
MAX_RESOLUTION = 4

# In every round, each device senses 5 samples with modality 0, at a power times resolution of 2.
shape = (ROUND_COUNT, DEVICE_COUNT)
history = theory.History(samples=np.full(shape, 5), modality=np.zeros(shape, int), gain=np.full(shape, 2.0))
alignment = np.array([30.0])  # κ, by modality
best_gain = MAX_POWER_W * MAX_RESOLUTION
constants = theory.Constants(
    smoothness=2,
    initial_gap=2.3,
    loss_range=2.3,
    batch_variance=4,
    population_variance=4,
    gradient_bound=5,
    heterogeneity=0.1,
    learning_rate=0.1,
    local_steps=5,
    batch_size=16,
)
weights = Weights(floor=1, variance=1, energy=0.001)

print("sensing floor (16) at the end:", theory.sensing_floor(history, alignment)[-1])
print("its minimum, by Corollary 1:", theory.hardware_floor(history, alignment, best_gain)[-1])
print("Theorem 1:", theory.convergence_bound(history, alignment, constants).total)
print("Theorem 2:", theory.verdict(history, alignment.min(), best_gain, constants, target=20))
threshold = saturation_threshold(
    alignment, rate_hz=10, resolution=MAX_RESOLUTION, max_power_w=MAX_POWER_W, weights=weights
)
print("D†:", threshold)
