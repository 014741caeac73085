"""The type of a flattened model state. It is separate from `learning.weights` so that importing it loads no torch."""

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
