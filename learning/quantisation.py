"""Quantises the difference of two flattened model states to 16 or 8 bits per value."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from learning.vector import Vector

Payload = NDArray[np.uint8]
WireBits = Literal[32, 16, 8]

_CODE_DTYPES: dict[int, np.dtype[Any]] = {16: np.dtype("<f2"), 8: np.dtype("i1")}
_MAX_CODES = {16: 2.0**15, 8: 127.0}  # for a channel's largest magnitude; float16 then spans 11 decades
_FLOAT32 = np.dtype("<f4")
_MIN_SCALE = np.finfo(np.float32).tiny  # a smaller scale would be 0 or inexact, and codes would overflow


class _QuantisedTensor(NamedTuple):
    span: slice  # in the flattened state
    channel_count: int


class Codec:
    """Quantises weight tensors with one scale per output channel. All other tensors stay in float32.

    A payload holds the unquantised values, then the scales, then the codes. A non-finite value makes the scale of its
    channel non-finite, so it is also non-finite after decoding.

    Attributes:
        value_count: Length of the flattened state.
        size_bytes: Size of every payload.
    """

    def __init__(self, model: nn.Module, bits: Literal[16, 8]) -> None:
        self._code_dtype = _CODE_DTYPES[bits]
        self._max_code = _MAX_CODES[bits]
        self._quantised_tensors: list[_QuantisedTensor] = []
        self.value_count = 0
        unquantised_indices = [np.empty(0, dtype=np.intp)]
        normalisation_ids = _find_normalisation_parameter_ids(model)
        for tensor in model.state_dict(keep_vars=True).values():
            span = slice(self.value_count, self.value_count + tensor.numel())
            if _is_quantisable(tensor) and id(tensor) not in normalisation_ids:
                self._quantised_tensors.append(_QuantisedTensor(span, channel_count=len(tensor)))
            else:
                unquantised_indices.append(np.arange(span.start, span.stop))
            self.value_count = span.stop
        self._unquantised_indices = np.concatenate(unquantised_indices)

        scale_count = sum(tensor.channel_count for tensor in self._quantised_tensors)
        code_count = self.value_count - len(self._unquantised_indices)
        self._scales_offset = _FLOAT32.itemsize * len(self._unquantised_indices)
        self._codes_offset = self._scales_offset + _FLOAT32.itemsize * scale_count
        self.size_bytes = self._codes_offset + self._code_dtype.itemsize * code_count

    def encode(self, difference: Vector) -> Payload:
        payload = np.empty(self.size_bytes, dtype=np.uint8)
        self._get_unquantised_view(payload)[:] = difference[self._unquantised_indices]
        with np.errstate(all="ignore"):
            for values, scales, codes in self._iterate_quantised_views(difference, payload):
                max_magnitudes = np.abs(values).max(1, keepdims=True)
                np.maximum(max_magnitudes / self._max_code, _MIN_SCALE, out=scales)
                scaled_values = values / scales
                if self._code_dtype.kind == "i":
                    np.rint(scaled_values, out=scaled_values)
                codes[:] = scaled_values
        return payload

    def decode(self, payload: Payload) -> Vector:
        """Return the difference. Each value is a single rounded product, so it is identical on every machine."""
        difference = np.empty(self.value_count, dtype=np.float32)
        difference[self._unquantised_indices] = self._get_unquantised_view(payload)
        with np.errstate(all="ignore"):
            for values, scales, codes in self._iterate_quantised_views(difference, payload):
                np.multiply(codes, scales, out=values)
        return difference

    def _get_unquantised_view(self, payload: Payload) -> Vector:
        return payload[: self._scales_offset].view(_FLOAT32)

    def _iterate_quantised_views(
        self, vector: Vector, payload: Payload
    ) -> Iterator[tuple[Vector, Vector, NDArray[Any]]]:
        """Yield views of the values, scales and codes of each quantised tensor, with a row for each channel."""
        scales = payload[self._scales_offset : self._codes_offset].view(_FLOAT32)
        codes = payload[self._codes_offset :].view(self._code_dtype)
        for span, channel_count in self._quantised_tensors:
            values = vector[span].reshape(channel_count, -1)
            yield values, scales[:channel_count, None], codes[: values.size].reshape(values.shape)
            scales = scales[channel_count:]
            codes = codes[values.size :]


def create_codec(model: nn.Module, bits: WireBits) -> Codec | None:
    """Return the codec for `bits`, or None for 32 bits, which are sent without encoding."""
    return None if bits == 32 else Codec(model, bits)


def _is_quantisable(tensor: Tensor) -> bool:
    """Return whether `tensor` has float channels of over two values. Shorter ones save too little for a scale each."""
    return tensor.is_floating_point() and tensor.ndim > 1 and tensor.numel() > 2 * len(tensor)


def _find_normalisation_parameter_ids(model: nn.Module) -> set[int]:
    """Return the `id` of each parameter of the normalisation layers whose parameters can have several axes."""
    layers = [layer for layer in model.modules() if isinstance(layer, nn.LayerNorm | nn.RMSNorm)]
    return {id(parameter) for layer in layers for parameter in layer.parameters()}
