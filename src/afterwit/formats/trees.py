"""From any state to named arrays, and back, so that no class needs methods to be saved.

State is a tree of JAX's containers and of objects whose classes use `saved_as`. An empty dict or
an empty array stands for a part whose size varies, and takes whatever was saved in its place.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from afterwit.core import files
from afterwit.core.state import saved_names
from afterwit.core.steps import Array
from afterwit.maths.lazy import jax

T = TypeVar("T")


def to_arrays(tree: Any, path: str = "") -> dict[str, Array]:
    if (branch := _branch(tree)) is None:
        return {path: np.array(tree)}
    children = (to_arrays(child, _joined(path, name)) for name, child in branch[0].items())
    return {name: values for arrays in children for name, values in arrays.items()}


def restore(
    tree: T, arrays: Mapping[str, Array], optional: tuple[str, ...] = (), path: str = ""
) -> T:
    """The inverse of `to_arrays`. Objects are changed in place, and containers are copied.

    Arrays whose names start with one of `optional` may be missing. Otherwise it raises KeyError or
    ValueError if `arrays` do not fit.
    """
    restored: Any = tree
    if isinstance(tree, dict) and not tree:
        restored = files.group(arrays, path)
    elif branch := _branch(tree):
        children, rebuild = branch
        restored = rebuild(
            [restore(one, arrays, optional, _joined(path, name)) for name, one in children.items()]
        )
    elif path in arrays or not path.startswith(optional):
        restored, shape = np.array(arrays[path]), np.shape(restored)
        if restored.shape != shape and 0 not in shape:
            raise ValueError(f"{path} has shape {restored.shape}, not {shape}")
        if isinstance(tree, int | float):
            restored = type(tree)(restored)
    result: T = restored
    return result


def _branch(node: Any) -> tuple[dict[str, Any], Callable[[list[Any]], Any]] | None:
    """Its children by their saved names, and a way to replace them. None for a leaf."""
    if names := saved_names(type(node)):

        def rebuild(children: list[Any]) -> Any:
            changes = dict(zip(names, children, strict=True))
            if isinstance(node, tuple):
                return node._replace(**changes)  # type: ignore[attr-defined]
            for attribute, child in changes.items():
                setattr(node, attribute, child)
            return node

        return {name: getattr(node, attribute) for attribute, name in names.items()}, rebuild
    if isinstance(node, np.ndarray):  # A model has only these three, and so loads without JAX.
        return None
    if type(node) is list:
        return {str(index): child for index, child in enumerate(node)}, list
    if type(node) is dict:
        keys = sorted(node)
        return {str(k): node[k] for k in keys}, lambda own: dict(zip(keys, own, strict=True))
    structure: Any
    pairs, structure = jax.tree.flatten_with_path(node, lambda child: child is not node)
    if pairs and not pairs[0][0]:
        return None
    children = {jax.tree_util.keystr(key, simple=True): child for key, child in pairs}
    return children, structure.unflatten


def _joined(path: str, name: str) -> str:
    return f"{path}/{name}".strip("/")
