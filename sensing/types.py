"""The array type and the pydantic base class that this package's modules share."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Array = NDArray[np.float64]

# Products and quotients of a few values in this range stay finite in float64.
MIN_QUANTITY = 1e-30
MAX_QUANTITY = 1e30


def _check_range(value: float) -> float:
    if not MIN_QUANTITY <= value <= MAX_QUANTITY:
        raise ValueError(f"{value} is outside the range 1e-30 to 1e30")
    return value


PositiveQuantity = Annotated[float, Field(gt=0), AfterValidator(_check_range)]


class FrozenModel(BaseModel):
    """An immutable model that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
