"""A policy as an ONNX model, traced from the code with which it acts."""

import importlib.util
import os
import warnings
from pathlib import Path
from typing import Any

from afterwit.core import files
from afterwit.core.errors import InputError
from afterwit.envs.vectors.observation_moments import KEY, Normalisation
from afterwit.formats.model import arrays_of, require_finite
from afterwit.run import models
from afterwit.tools.arguments import PolicyLike, output_file


def export(policy: PolicyLike, out: str | os.PathLike[str], *, network: Any = None) -> Path:
    """Writes a policy, or anything that `load` takes, as ONNX. Returns the file's path.

    Its inputs are float32 batches of raw observations, and its first output is the action. If the
    policy was trained behind NormalizeObservation or VecNormalize, the model does their work too.

    Args:
        policy: A `Policy`, or anything that `load` takes.
        out: The .onnx file to write.
        network: Your own network, if the model was trained with one.
    """
    path = output_file("out", out, [".onnx"])
    if not importlib.util.find_spec("onnx"):
        raise InputError("Export needs an extra package; run: pip install onnx")
    from afterwit.tools.export.acting import Acting
    from afterwit.tools.export.translation import to_onnx

    policy = models.as_policy(policy, network)
    require_finite(arrays_of(policy._actor))
    normalisation, acting = Normalisation.of(policy.info), Acting(policy._actor)
    if KEY in policy.info and not normalisation.clip:
        normalisation = Normalisation.of({})
        warnings.warn(
            "The ONNX model leaves out NormalizeObservation, because other wrappers change its "
            f"output. Give the model what they return; policy.info[{KEY!r}] has the moments.",
            stacklevel=2,
        )
    keys = [part.key for part in policy._actor.own_spaces.parts]

    def from_raw(*arrays: Any) -> Any:
        seen = [normalisation(part, key) for part, key in zip(arrays, keys, strict=False)]
        return acting(*seen, *arrays[len(keys) :])

    model = to_onnx(from_raw, acting.inputs, acting.outputs)
    files.write_whole(path, model.SerializeToString())
    return path
