"""Instantiation of a run's components from config nodes with a `_target_`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, cast

from hydra.utils import get_object, instantiate
from pydantic import AfterValidator, ValidationError

from strategies.errors import convert_input_errors


def _require_target(node: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(node.get("_target_"), str):
        raise ValueError("_target_ must name the class or function to call")
    return node


Component = Annotated[dict[str, Any], AfterValidator(_require_target)]


def get_target_name(node: Component) -> str:
    """Return the `_target_` of `node` without its module."""
    return str(node["_target_"]).rpartition(".")[2]


def load_target(node: Component) -> Callable[..., object]:
    """Import the `_target_` of `node`. Raise ValueError unless it is an importable class or function."""
    try:
        target = get_object(node["_target_"])
    except ImportError as error:
        raise ValueError(f"_target_ {node['_target_']} cannot be loaded: {error.__cause__ or error}") from error
    if not callable(target):
        raise ValueError(f"_target_ {node['_target_']} cannot be loaded: it is neither a class nor a function")
    return cast(Callable[..., object], target)


def build_component[T](
    key: str,
    node: Component,
    expected_type: type[T],
    required_kwargs: Mapping[str, object] | None = None,
    **optional_kwargs: object,
) -> T:
    """Call the `_target_` of a config node with the node's other entries as keyword arguments.

    Args:
        key: The config key of `node`, for error messages.
        required_kwargs: Arguments that are always passed.
        optional_kwargs: Arguments that are passed only if the target has such a parameter and `node` does not set it.

    Raises:
        BadInputError: If the target cannot be loaded, raises an exception, or does not return an `expected_type`.
    """
    with convert_input_errors(key):
        parameters = inspect.signature(load_target(node)).parameters
        kwargs = {name: value for name, value in optional_kwargs.items() if name in parameters and name not in node}
        kwargs.update(required_kwargs or {})
        factory = instantiate(node, _convert_="all", _partial_=True)
        try:
            component = factory(**kwargs)
        except ValidationError:
            raise
        except Exception as error:  # a user's class may reject its arguments with any exception type
            raise ValueError(str(error) or repr(error)) from error
        if not isinstance(component, expected_type):
            raise ValueError(
                f"{node['_target_']} returned a {type(component).__name__}, not a {expected_type.__name__}"
            )
        return component
