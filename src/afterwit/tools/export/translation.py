"""From a JAX function to an ONNX model, by way of the function's jaxpr."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import Literal

from afterwit.core.errors import InputError, describe
from afterwit.tools.export import operations
from afterwit.tools.export.graph import BATCH, Graph, Shape

# Primitives that only wrap another function, and the parameter that holds it.
_CALLS = {
    **dict.fromkeys(("jit", "remat2"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}


def to_onnx(
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[tuple[str, Shape]],
    outputs: Sequence[str],
) -> onnx.ModelProto:
    """`function` takes one row of each of the float32 `inputs`; the model takes batches."""
    graph, batches = Graph(), [(name, (BATCH, *shape)) for name, shape in inputs]
    with jax.enable_x64(False):
        traced = jax.make_jaxpr(jax.vmap(function))(
            *(jax.ShapeDtypeStruct(shape, np.float32) for _, shape in batches)  # type: ignore[no-untyped-call]
        )
    results = _translate(graph, traced, [graph.input(*batch) for batch in batches])
    for name, value, kind in zip(outputs, results, traced.out_avals, strict=True):
        graph.output(name, value, np.float32 if kind.dtype.kind == "f" else np.int64, kind.shape)
    model = graph.model()
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InputError(f"ONNX cannot express this network ({describe(error)}).") from error
    return model


def _translate(graph: Graph, function: Any, arguments: Sequence[str]) -> list[str]:
    jaxpr = getattr(function, "jaxpr", function)  # It may come closed over constants, or bare.
    names = dict(zip(jaxpr.invars, arguments, strict=True))
    constants = dict(zip(jaxpr.constvars, getattr(function, "consts", ()), strict=True))

    def read(variable: Any) -> str:
        kind = variable.aval
        if isinstance(variable, Literal):
            return graph.constant(variable.val, kind.dtype)
        if variable not in names:
            if not isinstance(kind.dtype, np.dtype):  # A random key.
                raise operations.unsupported("of drawing random numbers")
            names[variable] = graph.constant(constants[variable], kind.dtype)
        return str(names[variable])

    for equation in jaxpr.eqns:
        operands = [read(variable) for variable in equation.invars]
        if inner := _CALLS.get(equation.primitive.name):
            results = _translate(graph, equation.params[inner], operands)
        else:
            results = operations.translate(graph, equation, operands)
        names.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]
