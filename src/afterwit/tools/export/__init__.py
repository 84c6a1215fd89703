"""A policy as an ONNX model, traced from the code with which it acts."""

import importlib.util
import os
from pathlib import Path
from typing import Any

from afterwit.core import files
from afterwit.core.errors import InputError
from afterwit.tools.arguments import PolicyLike, output_file
from afterwit.training import models


def export(policy: PolicyLike, out: str | os.PathLike[str], *, network: Any = None) -> Path:
    """Writes a policy, or anything that `load` takes, as ONNX. Returns the file's path.

    Its inputs are float32 batches of raw observations, and its first output is the action.
    """
    path = output_file("out", out, [".onnx"])
    if not importlib.util.find_spec("onnx"):
        raise InputError("Export needs an extra package; run: pip install onnx")
    from afterwit.tools.export.acting import Acting
    from afterwit.tools.export.translation import to_onnx

    acting = Acting(models.as_policy(policy, network)._actor)
    model = to_onnx(acting, acting.inputs, acting.outputs)
    files.write_whole(path, model.SerializeToString())
    return path
