"""A policy as an ONNX model, traced from the code with which it acts."""

import json
import math
import os
import warnings
from pathlib import Path
from typing import Any

from afterwit.core import files
from afterwit.core.errors import InputError, require_packages
from afterwit.envs.vectors.observation_moments import KEY, Normalisation
from afterwit.formats.model import arrays_of, require_finite
from afterwit.run import models
from afterwit.tools.arguments import PolicyLike, output_file


def export(policy: PolicyLike, out: str | os.PathLike[str], *, network: Any = None) -> Path:
    """Writes a policy, or anything that `load` takes, as ONNX. Returns the file's path.

    Its inputs are float32 batches of raw observations, and its first output is the action. If the
    policy was trained behind NormalizeObservation or VecNormalize, the model does their work too.
    Its metadata has, as JSON, its inputs, the bounds of an action, and how it is to be timed.

    Args:
        policy: A `Policy`, or anything that `load` takes.
        out: The .onnx file to write.
        network: Your own network, if the model was trained with one.
    """
    path = output_file("out", out, [".onnx"])
    require_packages("Export", "onnx")
    from afterwit.tools.export.acting import Acting
    from afterwit.tools.export.translation import to_onnx

    policy = models.as_policy(policy, network)
    require_finite(arrays_of(policy._actor))
    normalisation, acting = Normalisation.of(policy.info), Acting(policy._actor, policy._limit)
    if KEY in policy.info and not normalisation.clip:
        normalisation = Normalisation.of({})
        warnings.warn(
            "The ONNX model leaves out NormalizeObservation, because other wrappers change its "
            f"output. Give the model what they return; policy.info[{KEY!r}] has the moments.",
            stacklevel=2,
        )
    spaces, places = policy._actor.own_spaces, policy._places
    if places and places.functions:
        raise InputError(
            f"The task's {places.functions[0]} is a Python function, which ONNX cannot hold; "
            "declare it as a key, a slice or a constant."
        )
    parts = places.own_parts(spaces) if places else spaces.parts

    def from_raw(*arrays: Any) -> Any:
        seen = {p: normalisation(values, p.key) for p, values in zip(parts, arrays, strict=False)}
        goals = (
            places({p.key: v for p, v in seen.items() if p.key in places.read}) if places else {}
        )
        own = (goals[p.key] if p.key in goals else seen[p] for p in spaces.parts)
        return acting(*own, *arrays[len(parts) :])

    inputs = [(part.label, part.shape) for part in parts] + acting.inputs[len(spaces.parts) :]
    model = to_onnx(from_raw, inputs, acting.outputs)
    low, high = ([v if math.isfinite(v) else None for v in side] for side in spaces.action_bounds)
    about: dict[str, Any] = {"inputs": dict(inputs), "action_low": low, "action_high": high}
    about |= {name: policy.info.get(name) for name in ("control_rate", "max_action_change")}
    for key, value in (about | {"action_repeat": policy.action_repeat}).items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    files.write_whole(path, model.SerializeToString())
    return path
