"""Converts the values that a source yields into stored samples, and decodes them again."""

import io
import zipfile
from contextlib import suppress
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from client_app.device.sample_store import ARRAY_KIND, IMAGE_KIND, Sample
from learning.data.dataset import are_finite_numbers
from learning.images.image_files import decode_raw_image
from learning.images.pixel_checks import PixelSummary, summarise_pixels


def create_sample(value: ArrayLike | bytes, label: object, name: str = "") -> Sample:
    """Validate and serialise an array, or the bytes of an image file.

    The message of a ValueError is sent to the server, so it never quotes `value` or `label`.
    """
    class_name = convert_to_class_name(label)
    display_name = name or "a sample"
    if isinstance(value, bytes):
        decode_raw_image(value, display_name)  # from memory, where OpenCV rejects a truncated JPEG
        return Sample(value, class_name, IMAGE_KIND, name)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise ValueError(f"{display_name} is not an array") from None
    if not (array.size and are_finite_numbers(array)):
        raise ValueError(f"{display_name} is empty, or has values that are not finite numbers")
    buffer = io.BytesIO()
    np.save(buffer, array)
    shape_text = "x".join(map(str, array.shape or [1]))
    return Sample(buffer.getvalue(), class_name, f"{ARRAY_KIND} {shape_text}", name)


def parse_array_shape(kind: str) -> tuple[int, ...] | None:
    """Return the shape in a sample's `kind`, such as "array 28x28", or None if the sample is not an array."""
    prefix, _, shape_text = kind.partition(" ")
    if prefix != ARRAY_KIND:
        return None
    return tuple(map(int, shape_text.split("x")))


def convert_to_class_name(label: object) -> str:
    """Return `label` as valid UTF-8 text, which SQLite requires."""
    if not isinstance(label, str | int | np.integer):
        raise ValueError(f"a label must be a class name or an integer, not a {type(label).__name__}")
    return str(label).encode(errors="backslashreplace").decode()


def load_array(data: bytes, name: str) -> NDArray[Any]:
    """Parse the contents of a .npy file without unpickling anything."""
    with suppress(ValueError, EOFError, MemoryError, OverflowError, TokenError, zipfile.BadZipFile):
        array = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(array, np.ndarray):
            return array
    raise ValueError(f"{name} is damaged, or contains Python objects, which are never loaded")


def summarise_sample(kind: str, data: bytes, name: str) -> PixelSummary:
    """Summarise the values of a stored image or array."""
    values = decode_raw_image(data, name) if kind == IMAGE_KIND else load_array(data, name)
    return summarise_pixels(values)
