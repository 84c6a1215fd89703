"""An ONNX graph under construction, in which one size, that of the batch, is left open."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

Shape = Sequence[Any]  # Whole numbers, and multiples of BATCH.

(BATCH,) = jax.export.symbolic_shape("batch")
_OPSET, _IR_VERSION = 18, 8  # Those of ONNX 1.13, so that older runtimes read the file.


class Graph:
    """Values are known by their names."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: Shape) -> str:
        self._inputs.append(self._declare(name, np.float32, shape))
        return self._inputs[-1].name

    def output(self, name: str, value: str, dtype: Any, shape: Shape) -> None:
        self._outputs.append(self._declare(name, dtype, shape))
        self._nodes.append(
            helper.make_node("Cast", [value], [self._outputs[-1].name], to=_element_type(dtype))
        )

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._unused(f"{operator}/{len(self._nodes)}")
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        name = self._unused(f"constant/{len(self._constants)}")
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def cast(self, value: str, dtype: Any) -> str:
        return self.node("Cast", value, to=_element_type(dtype))

    def transpose(self, value: str, order: Sequence[Any]) -> str:
        axes = list(map(int, order))
        return value if axes == sorted(axes) else self.node("Transpose", value, perm=axes)

    def reshape(self, value: str, shape: Shape) -> str:
        if sum(map(is_open, shape)) > 1:
            return self.node("Reshape", value, self._sizes(shape))
        return self.node("Reshape", value, self.constant([-1 if is_open(n) else n for n in shape]))

    def expand(self, value: str, shape: Shape) -> str:
        return self.node("Expand", value, self._sizes(shape))

    def model(self) -> onnx.ModelProto:
        """Leaves out what no output needs, such as the network for values."""
        needed = {output.name for output in self._outputs}
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
        nodes = [node for node in self._nodes if node.output[0] in needed]
        constants = [constant for constant in self._constants if constant.name in needed]
        return helper.make_model(
            helper.make_graph(nodes, "policy", self._inputs, self._outputs, constants),
            producer_name="afterwit",
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
        )

    def _sizes(self, shape: Shape) -> str:
        fixed = self.constant([0 if is_open(n) else n for n in shape])
        if not any(map(is_open, shape)):
            return fixed
        per_row = self.constant([n // BATCH if is_open(n) else 0 for n in shape])
        rows = self.node("Shape", self._inputs[0].name, end=1)
        return self.node("Add", fixed, self.node("Mul", rows, per_row))

    def _declare(self, name: str, dtype: Any, shape: Shape) -> onnx.ValueInfoProto:
        sizes = [str(n) if is_open(n) else n for n in shape]
        return helper.make_tensor_value_info(self._unused(name), _element_type(dtype), sizes)

    def _unused(self, name: str) -> str:
        """An observation's key may be anything, "action" too."""
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def is_open(size: Any) -> bool:
    return bool(jax.export.is_symbolic_dim(size))


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
