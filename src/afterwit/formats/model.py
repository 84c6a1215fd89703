"""An actor in a model file. The file holds numbers and settings, and never names code to run."""

import dataclasses
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.additions.features import Features, FeatureSettings
from afterwit.core import code, files, settings
from afterwit.core.errors import Error, InputError
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array
from afterwit.formats import trees, version_1
from afterwit.networks.actor import Actor
from afterwit.networks.chunks import Chunks
from afterwit.networks.heads import Head
from afterwit.networks.inputs import InputSettings, Preprocessor
from afterwit.networks.network import Network
from afterwit.networks.settings import NetworkSettings


def arrays_of(actor: Actor) -> dict[str, Array]:
    return trees.to_arrays({"weights": actor.weights, "moments": actor.moments})


def require_finite(arrays: Mapping[str, Array]) -> None:
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise Error(f"The model is not saved or exported, because {name} is not finite.")


def write(path: Path, actor: Actor, extras: Mapping[str, Array], info: Mapping[str, Any]) -> None:
    network, arrays = actor.network, arrays_of(actor) | files.prefixed("extras", extras)
    require_finite(arrays)
    preprocessor = network.preprocessor
    features: Any = preprocessor.additions or Features(FeatureSettings())
    own = {"network": code.UNSAVED} if network.settings.is_own else {}
    header = {
        "spaces": dataclasses.asdict(actor.spaces),
        "settings": {n: getattr(network.settings, n) for n in settings.names(NetworkSettings)}
        | vars(preprocessor.settings)
        | own,
        "goal_precision": features.precision,
        **vars(features.own),
        "head": network.head,
        "value_width": network.value_width,
        "chunks": network.chunks and [network.chunks.length, network.chunks.executed],
        "info": info,
    }
    files.save_arrays(path, "model", arrays, header)


def read(path: Path, own_network: Any) -> tuple[Actor, dict[str, Array], dict[str, Any]]:
    """The actor, the extras and the info. `own_network` builds the network if it was the user's."""
    arrays, header = files.load_arrays(path, "model")
    if header["version"] == 1:
        arrays, header = version_1.model(arrays, header)
    values = {"magnify_inputs": header.get("magnify_inputs")} | header["settings"]  # Once apart.
    if values["network"] == code.UNSAVED:
        if own_network is None:
            raise InputError(f"{path} was trained with a network of your own; pass it as network.")
        values = values | {"network": own_network}
    elif own_network is not None:
        raise InputError(f"network would have no effect, because {path} has a built-in one.")
    elif code.is_function(values["network"]):
        raise ValueError(f"network cannot be {values['network']!r}")

    try:
        records = settings.build(InputSettings, values), settings.build(NetworkSettings, values)
    except InputError as error:
        raise InputError(f"{path} has a setting that is not valid: {error}") from None
    if header["head"] not in typing.get_args(Head):
        raise ValueError(f"head cannot be {header['head']!r}")
    features, spaces = settings.build(FeatureSettings, header), Spaces.from_json(header["spaces"])
    features.require_widths(spaces)
    precision = tuple(map(float, header["goal_precision"]))
    preprocessor = Preprocessor(spaces, *records, Features(features, precision))
    lengths = header.get("chunks")
    chunks = Chunks(int(lengths[0]), int(lengths[1]), spaces.action_width) if lengths else None
    network = Network(preprocessor, header["head"], header["value_width"], chunks)
    like: dict[str, Any] = {
        "weights": network.init(None),
        "moments": preprocessor.initial_moments(),
    }
    try:
        saved = trees.restore(like, arrays)
        if sum(map(len, saved["weights"].values())) != len(files.group(arrays, "weights")):
            raise ValueError("there are more weights than the network has")
    except (KeyError, ValueError):
        if own_network is None:
            raise
        raise InputError("network has weights of other shapes than those in the model.") from None
    return (
        Actor(network, saved["moments"], saved["weights"]),
        files.group(arrays, "extras"),
        header["info"],
    )
