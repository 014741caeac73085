"""A synthetic detection dataset of simple shapes on generated terrain.

It shows that training works. Scores on it say nothing about real aerial images.
"""

from enum import IntEnum
from functools import partial
from typing import Annotated, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, validate_call

from learning.detection.dataset import AnnotatedImage, DetectionDataset
from learning.images.image_files import Pixels

Array = NDArray[np.float64]
ImageCount = Annotated[int, Field(ge=1, le=100_000)]


class _ObjectClass(IntEnum):
    VEHICLE = 0
    TENT = 1
    SOLAR_PANEL = 2


# By class ID.
_CLASS_NAMES = ["vehicle", "tent", "solar panel"]
_LENGTHS = (0.14, 0.13, 0.18)  # fractions of the image size
_ASPECT_RATIOS = (0.45, 1.0, 0.6)  # width over length

# In BGR order: grass, sand, soil, rock.
_TERRAIN_COLOURS = np.array([[60, 125, 85], [105, 155, 180], [70, 95, 115], [125, 130, 130]])
_GRID_SIZE = 3  # cells per side. A cell has at most one object, so that no object occludes another.
_UNIT_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
_SUBPIXEL_BITS = 4


class _SceneObject(NamedTuple):
    """A rotated rectangle, which covers `_UNIT_SQUARE` in its local coordinates."""

    object_class: _ObjectClass
    centre: Array
    axes: Array  # the length vector and the width vector, in fractions of the image size

    def transform_points(self, local_points: Array) -> Array:
        """Convert local coordinates to fractions of the image size."""
        return np.asarray(self.centre + local_points @ self.axes)

    @property
    def box(self) -> list[float]:
        """The class ID, centre and size of its bounding box."""
        size = np.ptp(self.transform_points(_UNIT_SQUARE), axis=0)
        return [self.object_class, *self.centre, *size]


@validate_call
def scenes(
    train: ImageCount = 1200, held_out: ImageCount = 200, size_px: Annotated[int, Field(ge=32, le=4096)] = 160
) -> DetectionDataset:
    """Generate the dataset. It does not depend on the run's seed.

    Args:
        train: Number of training images.
        held_out: Number of images in each of the validation and test splits.
        size_px: Width and height of an image.
    """

    def generate_split(split_index: int, image_count: int) -> list[AnnotatedImage]:
        return [_generate_image(split_index, image_index, size_px) for image_index in range(image_count)]

    return DetectionDataset(
        title="scenes",
        class_names=_CLASS_NAMES,
        train=generate_split(0, train),
        val=generate_split(1, held_out),
        test=generate_split(2, held_out),
        synthetic=True,
    )


def _generate_image(split_index: int, image_index: int, size_px: int) -> AnnotatedImage:
    rng = np.random.default_rng([split_index, image_index])
    object_count = rng.integers(2, 7)
    cells = rng.choice(_GRID_SIZE**2, object_count, replace=False)
    objects = [_generate_object(cell, rng) for cell in cells]
    boxes = np.array([scene_object.box for scene_object in objects], dtype=np.float32)
    render_seed = int(rng.integers(2**63))
    name = f"synthetic-{split_index}-{image_index}"
    return AnnotatedImage(name, boxes, partial(_render_scene, objects, render_seed, size_px))


def _generate_object(cell_index: int, rng: np.random.Generator) -> _SceneObject:
    object_class = _ObjectClass(int(rng.integers(len(_ObjectClass))))
    angle_rad = rng.uniform(0, 2 * np.pi)
    length = rng.uniform(0.7, 1.2) * _LENGTHS[object_class]
    sides = length * np.array([[1], [_ASPECT_RATIOS[object_class]]])
    centre = (np.array(divmod(cell_index, _GRID_SIZE)) + rng.uniform(0.38, 0.62, 2)) / _GRID_SIZE
    rotation = np.array([[np.cos(angle_rad), np.sin(angle_rad)], [-np.sin(angle_rad), np.cos(angle_rad)]])
    return _SceneObject(object_class, centre, sides * rotation)


def _render_scene(objects: list[_SceneObject], seed: int, size_px: int) -> Pixels:
    rng = np.random.default_rng(seed)
    pixels = _render_ground(rng, size_px)
    _draw_road(pixels, rng)
    _draw_trees(pixels, rng)
    for scene_object in objects:
        _draw_object(pixels, scene_object, colour=rng.uniform(30, 250, 3))
    return pixels


def _render_ground(rng: np.random.Generator, size_px: int) -> Pixels:
    """Return smooth patches of two terrain colours, with a noise texture."""
    shape = (size_px, size_px)
    terrain_types = rng.choice(len(_TERRAIN_COLOURS), 2)
    patches = _TERRAIN_COLOURS[rng.choice(terrain_types, (4, 4))] * rng.uniform(0.7, 1.2)
    ground = cv2.resize(patches.astype(np.float32), shape, interpolation=cv2.INTER_CUBIC)
    texture = cv2.resize(rng.normal(0, 9, (48, 48, 1)).repeat(3, 2).astype(np.float32), shape)
    pixels: Pixels = np.clip(ground + texture, 0, 255).astype(np.uint8)
    return pixels


def _draw_road(pixels: Pixels, rng: np.random.Generator) -> None:
    """Draw an unlabelled grey line between two opposite edges."""
    size_px = len(pixels)
    left_end = rng.uniform([0, 0], [0, 1])
    right_end = rng.uniform([1, 0], [1, 1])
    ends = np.array([left_end, right_end])
    is_vertical = rng.choice([False, True])
    if is_vertical:
        ends = ends[:, ::-1]
    start_px, end_px = (ends * size_px).astype(int).tolist()
    grey_level = rng.uniform(70, 150)
    cv2.line(pixels, start_px, end_px, [grey_level] * 3, max(1, size_px // 12), cv2.LINE_AA)


def _draw_trees(pixels: Pixels, rng: np.random.Generator) -> None:
    """Draw unlabelled green discs."""
    tree_count = rng.integers(8)
    discs = rng.uniform([0, 0, 0.02], [1, 1, 0.06], (tree_count, 3))
    for x_px, y_px, radius_px in (discs * len(pixels)).astype(int).tolist():
        colour = rng.uniform([20, 60, 20], [50, 100, 60]).tolist()
        cv2.circle(pixels, (x_px, y_px), radius_px, colour, cv2.FILLED, cv2.LINE_AA)


def _draw_object(pixels: Pixels, scene_object: _SceneObject, colour: Array) -> None:
    def fill_polygon(local_points: Array, fill_colour: Array) -> None:
        points_px = scene_object.transform_points(local_points) * len(pixels) - 0.5
        fixed_points = np.round(points_px * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillConvexPoly(pixels, fixed_points, fill_colour.tolist(), cv2.LINE_AA, shift=_SUBPIXEL_BITS)

    match scene_object.object_class:
        case _ObjectClass.VEHICLE:
            fill_polygon(_UNIT_SQUARE, colour)
            for window_offset in (-0.28, 0.18):
                fill_polygon(_UNIT_SQUARE * [0.12, 0.7] + [window_offset, 0], np.full(3, 25.0))
        case _ObjectClass.TENT:
            for side, brightness in enumerate((1, 0.75, 0.5, 0.75)):
                fill_polygon(np.array([_UNIT_SQUARE[side - 1], _UNIT_SQUARE[side], [0, 0]]), brightness * colour)
        case _ObjectClass.SOLAR_PANEL:
            fill_polygon(_UNIT_SQUARE, np.full(3, 200.0))
            for module_offset in (-0.32, 0, 0.32):
                fill_polygon(_UNIT_SQUARE * [0.22, 0.85] + [module_offset, 0], np.array([110, 50, 25]) + colour / 8)
