"""Type-checked access to the JSON values in users' files."""

import json
from collections import Counter
from typing import Any

import numpy as np

from uav.geometry.paths import Array

_TYPE_NAMES: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "true or false",
    float: "a number",
}


def parse_json(content: bytes) -> Any:
    """Parse `content`. Raise ValueError for invalid JSON or a duplicate key."""
    try:
        return json.loads(content, object_pairs_hook=_build_object)
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not valid {error.encoding}; save the file as UTF-8") from error
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from error


def _build_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(members)
    if len(result) < len(members):
        [(key, _)] = Counter(key for key, _ in members).most_common(1)
        raise ValueError(f"an object has {key!r:.60} twice")
    return result


def check_type[T](value: Any, expected_type: type[T], description: str) -> T:
    """Return `value`, with an integer converted to float. `description` names it in the error message."""
    if type(value) is int and abs(value) < 1e300:
        value = float(value)
    if not isinstance(value, expected_type):
        raise ValueError(f"{description} must be {_TYPE_NAMES[expected_type]}, not {json.dumps(value):.60}")
    return value


def get_member[T](parent: Any, key: str, expected_type: type[T], default: T | None = None) -> T:
    """Return `parent[key]`, or `default` if it is missing or null. Without a `default`, the member is required."""
    value = check_type(parent, dict, f'the parent of "{key}"').get(key)
    if value is not None:
        return check_type(value, expected_type, f'"{key}"')
    if default is None:
        raise ValueError(f'"{key}" is missing')
    return default


def read_coordinate_pairs(positions: list[Any]) -> Array:
    """Return the first two numbers of each position, as [position, 2]."""
    for position in positions:
        if len(check_type(position, list, "a position")) not in (2, 3, 4):
            raise ValueError(f"a position must have two or three numbers, not {json.dumps(position):.60}")
    coordinates = [check_type(value, float, "a coordinate") for position in positions for value in position[:2]]
    return np.array(coordinates).reshape(-1, 2)


def read_height_m(position: list[Any]) -> float | None:
    """Return the third number of `position`, or None if it is missing or null."""
    if len(position) < 3 or position[2] is None:
        return None
    return check_type(position[2], float, "a height")
