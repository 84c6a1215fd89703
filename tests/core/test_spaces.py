import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from afterwit import InputError
from afterwit.core.spaces import Spaces

NESTED = spaces.Dict(
    b=spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(0, 9, (2, 1))]), a=spaces.MultiBinary(1)
)


def of(observations=NESTED, actions=None):
    actions = actions or spaces.Box(np.float32([[0], [-4]]), np.float32([[2], [4]]))
    return Spaces.of(SimpleNamespace(observation_space=observations, action_space=actions))


def test_nested_observations_flatten_singly_and_in_batches():
    assert of().flatten({"a": [1], "b": (6, [[7], [8]])}).state.tolist() == [1, 0, 1, 0, 7, 8]
    batch = {"a": [[1], [0]], "b": ([6, 5], np.ones((2, 2, 1)))}
    assert of().flatten(batch).state.tolist() == [[1, 0, 1, 0, 1, 1], [0, 1, 0, 0, 1, 1]]


def test_actions_take_the_envs_bounds_shape_and_type():
    action = of().to_env_action(np.array([-1, 0.5]))
    assert (action.tolist(), action.dtype) == ([[0], [2]], np.float32)


def test_spaces_survive_json():
    assert Spaces.from_json(json.loads(json.dumps(dataclasses.asdict(of())))) == of()


def test_a_misshapen_observation_names_its_part():
    with pytest.raises(InputError, match=r"observation\['b'\]\[1\] has shape \(2,\), not \(2, 1\)"):
        of().flatten({"a": [1], "b": (6, [7, 8])})


def test_multi_discrete_observations_become_joined_one_hots():
    seen = of(spaces.MultiDiscrete([[2], [3]], start=[[0], [-1]]))
    assert seen.flatten([[1], [-1]]).state.tolist() == [0, 1, 1, 0, 0]
    assert Spaces.from_json(json.loads(json.dumps(dataclasses.asdict(seen)))) == seen


@pytest.mark.parametrize(
    ("space", "flat", "expected"),
    [
        (spaces.Discrete(3, start=-1), [2], 1),
        (spaces.MultiDiscrete([[2], [5]], np.int8, start=[[1], [-2]]), [0, 4], [[1], [2]]),
        (spaces.MultiBinary([1, 2]), [1, 0], [[1, 0]]),
        (spaces.Box(0, 10, (2,), np.uint8), [-0.06, 7], [5, 10]),
        (spaces.Box(-2, 2, (), np.float64), [0.5], 1),
        (spaces.Box(-np.inf, 4, (2,)), [-9, 9], [-6, 4]),
    ],
)
def test_every_form_of_action(space, flat, expected):
    action = of(actions=space).to_env_action(np.array(flat))
    assert action.tolist() == expected
    assert space.contains(action)


def test_nested_actions_are_refused():
    with pytest.raises(InputError, match="not a Tuple"):
        of(actions=spaces.Tuple([spaces.Discrete(2)]))


def test_open_bounds_are_closed_and_equal_ones_hold():
    low, high = np.float32([[-np.inf, 5, -np.inf, 3], [np.inf, np.inf, -7, 3]])
    actions = of(actions=spaces.Box(low, high)).to_env_action(np.array([[-1.0] * 4, [1.0] * 4]))
    assert actions.tolist() == [[-1, 5, -9, 3], [1, 7, -7, 3]]
