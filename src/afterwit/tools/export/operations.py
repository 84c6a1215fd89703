"""JAX's primitives in ONNX's operators."""

import dataclasses
import functools
import math
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from afterwit.core.errors import InputError
from afterwit.tools.export.graph import Graph, Shape, is_open

_SAME_NAME = "abs add and ceil cos div erf exp floor log max min mul neg not or pow sign sin sqrt"
_DIRECT = {
    **{name: name.title() for name in (*_SAME_NAME.split(), "sub", "tanh")},
    **{"eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"},
    **{"logistic": "Sigmoid", "copy": "Identity", "stop_gradient": "Identity"},
}
_END = np.iinfo(np.int64).max


@dataclasses.dataclass(frozen=True)
class _Call:
    """One use of a primitive."""

    name: str
    operands: Sequence[str]
    shapes: Sequence[Shape]  # Of the operands.
    params: Mapping[str, Any]
    result: Any  # Its shape and dtype.
    index: int  # Of that result among the primitive's.

    @property
    def x(self) -> str:
        return self.operands[0]

    def require(self, is_met: Any, otherwise: str) -> None:
        if not is_met:
            raise unsupported(f"{self.name} with {otherwise}")


def translate(graph: Graph, equation: Any, operands: Sequence[str]) -> list[str]:
    """Adds a jaxpr's equation to the graph, and returns its results."""
    name = equation.primitive.name
    if name not in _RULES:
        raise unsupported(name)
    shapes, results = [variable.aval.shape for variable in equation.invars], []
    for index, variable in enumerate(equation.outvars):
        call = _Call(name, operands, shapes, equation.params, variable.aval, index)
        # Parts that an env does not have are empty arrays, which runtimes handle badly.
        results.append((_zeros if 0 in call.result.shape else _RULES[name])(graph, call))
    return results


def unsupported(operation: str) -> InputError:
    return InputError(f"The network uses the operation {operation}, which export does not support.")


def _direct(graph: Graph, call: _Call) -> str:
    return graph.node(_DIRECT[call.name], *call.operands)


def _number(graph: Graph, call: _Call, value: float) -> str:
    return graph.constant(value, call.result.dtype)


def _zeros(graph: Graph, call: _Call) -> str:
    return graph.expand(_number(graph, call, 0), call.result.shape)


def _reshape(graph: Graph, call: _Call) -> str:
    return graph.reshape(
        graph.transpose(call.x, call.params.get("dimensions") or ()), call.result.shape
    )


def _broadcast(graph: Graph, call: _Call) -> str:
    sizes = dict(zip(call.params["broadcast_dimensions"], call.shapes[0], strict=True))
    aligned = tuple(sizes.get(axis, 1) for axis in range(call.result.ndim))
    value = graph.reshape(call.x, aligned)
    return value if aligned == call.result.shape else graph.expand(value, call.result.shape)


def _concatenate(graph: Graph, call: _Call) -> str:
    filled = [x for x, shape in zip(call.operands, call.shapes, strict=True) if 0 not in shape]
    return graph.node("Concat", *filled, axis=call.params["dimension"])


def _stack(graph: Graph, call: _Call) -> str:
    axis = call.params["axis"]
    layers = [graph.node("Unsqueeze", x, graph.constant([axis])) for x in call.operands]
    return graph.node("Concat", *layers, axis=axis)


def _unstack(graph: Graph, call: _Call) -> str:
    return graph.node("Gather", call.x, graph.constant(call.index), axis=call.params["axis"])


def _slice(graph: Graph, call: _Call) -> str:
    starts, axes = call.params["start_indices"], range(call.result.ndim)
    ends = [_END if is_open(end) else end for end in call.params["limit_indices"]]
    strides = call.params["strides"] or [1] * len(axes)
    return graph.node("Slice", call.x, *map(graph.constant, (starts, ends, axes, strides)))


def _split(graph: Graph, call: _Call) -> str:
    edges = np.cumsum([0, *call.params["sizes"]])
    bounds = [edges[call.index]], [edges[call.index + 1]], [call.params["axis"]]
    return graph.node("Slice", call.x, *map(graph.constant, bounds))


def _pad(graph: Graph, call: _Call) -> str:
    before, after, between = zip(*call.params["padding_config"], strict=True)
    call.require(not any(between), "interior padding")
    return graph.node("Pad", call.x, graph.constant(before + after), call.operands[1])


def _gather(graph: Graph, call: _Call) -> str:
    """Only indexing one axis with an array."""
    layout, (shape, index_shape) = call.params["dimension_numbers"], call.shapes
    axis, *others = layout.start_index_map
    is_plain = (
        not (others or layout.operand_batching_dims)
        and layout.collapsed_slice_dims == (axis,)
        and tuple(call.params["slice_sizes"]) == (*shape[:axis], 1, *shape[axis + 1 :])
    )
    call.require(is_plain, "indices for more than one axis")
    call.require(call.params["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP, "a fill value")
    indices = graph.cast(graph.reshape(call.operands[1], index_shape[:-1]), np.int64)
    indices = graph.node("Clip", indices, graph.constant(0), graph.constant(shape[axis] - 1))
    kept = list(layout.offset_dims)
    places = kept[:axis] + _other_axes(call.result.shape, kept) + kept[axis:]
    return graph.transpose(graph.node("Gather", call.x, indices, axis=axis), _inverse(places))


def _select(graph: Graph, call: _Call) -> str:
    call.require(len(call.operands) == 3, "more than two cases")
    condition, if_false, if_true = call.operands
    if call.result.dtype != bool:
        return graph.node("Where", condition, if_true, if_false)
    otherwise = graph.node("And", graph.node("Not", condition), if_false)  # Where takes no flags.
    return graph.node("Or", graph.node("And", condition, if_true), otherwise)


def _round(graph: Graph, call: _Call) -> str:
    to_even = call.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN
    call.require(to_even, "halves rounded away from zero")
    return graph.node("Round", call.x)


def _reduce(operator: str, graph: Graph, call: _Call) -> str:
    axes = graph.constant(call.params["axes"])
    return graph.node(operator, call.x, axes, keepdims=0, noop_with_empty_axes=1)


def _argmax(graph: Graph, call: _Call) -> str:
    place = graph.node("ArgMax", call.x, axis=call.params["axes"][0], keepdims=0)
    return graph.cast(place, call.result.dtype)


def _dot(graph: Graph, call: _Call) -> str:
    if 0 in call.shapes[0]:
        return _zeros(graph, call)
    summed, batched = call.params["dimension_numbers"]
    operands = [graph.cast(operand, call.result.dtype) for operand in call.operands]
    free = [_other_axes(call.shapes[side], [*summed[side], *batched[side]]) for side in (0, 1)]
    if len(summed[0]) == 1 and not batched[0] and 1 in map(len, free):
        # A dense layer. More runtimes have MatMul than Einsum.
        rows, matrix = (0, 1) if len(free[1]) == 1 else (1, 0)
        left = graph.transpose(operands[rows], [*free[rows], *summed[rows]])
        right = graph.transpose(operands[matrix], [*summed[matrix], *free[matrix]])
        order = np.roll(range(call.result.ndim), rows).tolist()
        return graph.transpose(graph.node("MatMul", left, right), order)
    letters = iter(string.ascii_lowercase)
    first, second = ([next(letters) for _ in shape] for shape in call.shapes)
    for mine, theirs in zip((*summed[0], *batched[0]), (*summed[1], *batched[1]), strict=True):
        second[theirs] = first[mine]
    result = [first[axis] for axis in (*batched[0], *free[0])] + [second[axis] for axis in free[1]]
    return graph.node("Einsum", *operands, equation="".join([*first, ",", *second, "->", *result]))


def _convolve(graph: Graph, call: _Call) -> str:
    params, layout = call.params, call.params["dimension_numbers"]
    before, after = zip(*params["padding"], strict=True)
    call.require(set(params["lhs_dilation"]) == {1}, "a dilated input")
    call.require(params["batch_group_count"] == 1, "batch groups")
    call.require(min(before + after) >= 0, "negative padding")
    value = graph.node(
        "Conv",
        graph.transpose(call.x, layout.lhs_spec),
        graph.transpose(call.operands[1], layout.rhs_spec),
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
        pads=before + after,
    )
    return graph.transpose(value, _inverse(layout.out_spec))


def _pool(graph: Graph, call: _Call) -> str:
    params, shape = call.params, call.shapes[0]
    call.require({*params["base_dilation"], *params["window_dilation"]} == {1}, "dilation")
    windows = zip(
        params["window_dimensions"], params["window_strides"], params["padding"], strict=True
    )
    pooled = {axis: w for axis, w in enumerate(windows) if w != (1, 1, (0, 0))}
    if not pooled:
        return call.x
    sizes, strides, padding = zip(*pooled.values(), strict=True)
    before, after = zip(*padding, strict=True)
    call.require(
        all(0 <= pad < size for pad, size in zip(before + after, sizes * 2, strict=True)),
        "padding as wide as its window",
    )
    order = [*_other_axes(shape, list(pooled)), *pooled]
    planes = graph.reshape(graph.transpose(call.x, order), [-1, 1, *(shape[a] for a in pooled)])
    window = {"kernel_shape": sizes, "strides": strides, "pads": before + after}
    if call.name == "reduce_window_max":
        value = graph.node("MaxPool", planes, **window)
    else:
        mean = graph.node("AveragePool", planes, count_include_pad=1, **window)
        value = graph.node("Mul", mean, _number(graph, call, math.prod(sizes)))
    value = graph.reshape(value, [call.result.shape[axis] for axis in order])
    return graph.transpose(value, _inverse(order))


def _other_axes(shape: Shape, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(shape)) if axis not in axes]


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


_RULES: dict[str, Callable[[Graph, _Call], str]] = {
    **dict.fromkeys(_DIRECT, _direct),
    "argmax": _argmax,
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "conv_general_dilated": _convolve,
    "convert_element_type": lambda g, call: g.cast(call.x, call.result.dtype),
    "dot_general": _dot,
    "erfc": lambda g, call: g.node("Sub", _number(g, call, 1), g.node("Erf", call.x)),
    "expm1": lambda g, call: g.node("Sub", g.node("Exp", call.x), _number(g, call, 1)),
    "gather": _gather,
    "integer_pow": lambda g, call: g.node("Pow", call.x, _number(g, call, call.params["y"])),
    "log1p": lambda g, call: g.node("Log", g.node("Add", call.x, _number(g, call, 1))),
    "ne": lambda g, call: g.node("Not", g.node("Equal", *call.operands)),
    "pad": _pad,
    "reduce_max": functools.partial(_reduce, "ReduceMax"),
    "reduce_min": functools.partial(_reduce, "ReduceMin"),
    "reduce_sum": functools.partial(_reduce, "ReduceSum"),
    "reduce_window_max": _pool,
    "reduce_window_sum": _pool,
    "reshape": _reshape,
    "round": _round,
    "rsqrt": lambda g, call: g.node("Reciprocal", g.node("Sqrt", call.x)),
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "square": lambda g, call: g.node("Mul", call.x, call.x),
    "squeeze": lambda g, call: g.reshape(call.x, call.result.shape),
    "stack": _stack,
    "tile": lambda g, call: g.node("Tile", call.x, g.constant(call.params["reps"])),
    "transpose": lambda g, call: g.transpose(call.x, call.params["permutation"]),
    "unstack": _unstack,
}
