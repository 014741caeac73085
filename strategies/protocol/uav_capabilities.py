"""The capabilities that a real UAV reports: the part of its device.toml's [uav] table that the server receives."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, create_model, model_validator

from uav.mission import Airframe, Battery, Camera, Compute, FrozenModel, Length, Positive, validate_limit_order

MAX_SAMPLES = 1_000_000  # per UAV and round


def _create_partial_validator(model_type: type[FrozenModel]) -> AfterValidator:
    """Return a validator for a dict with any subset of the fields of `model_type`. The mission supplies the rest."""
    optional_fields: dict[str, Any] = {
        name: (field.rebuild_annotation(), None) for name, field in model_type.model_fields.items()
    }
    partial_model = create_model(model_type.__name__, __base__=FrozenModel, **optional_fields)
    return AfterValidator(lambda values: partial_model.model_validate(values).model_dump(exclude_unset=True))


class UavLimits(FrozenModel):
    """The limits of one aircraft. Where a limit is None, only the mission's applies."""

    min_altitude_m: Length | None = None
    max_altitude_m: Length | None = None
    min_speed_mps: Positive | None = None  # while scanning
    max_speed_mps: Positive | None = None
    max_samples: int = Field(default=MAX_SAMPLES, ge=1, le=MAX_SAMPLES)  # images trained on per round

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        validate_limit_order(self)
        return self


class UavCapabilities(FrozenModel):
    """An aircraft's limits, and the equipment parameters that override the mission's."""

    limits: UavLimits = UavLimits()
    camera: Annotated[dict[str, Any], _create_partial_validator(Camera)] = Field(default_factory=dict)
    compute: Annotated[dict[str, Any], _create_partial_validator(Compute)] = Field(default_factory=dict)
    airframe: Annotated[dict[str, Any], _create_partial_validator(Airframe)] = Field(default_factory=dict)
    battery: Annotated[dict[str, Any], _create_partial_validator(Battery)] = Field(default_factory=dict)
