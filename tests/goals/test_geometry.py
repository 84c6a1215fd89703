import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import afterwit
from afterwit.goals.geometry import Geometry, find_quaternions
from extras import require
from hard_envs import globe
from replays import goals_of
from toy_envs import QUICK

PAIRS = Rotation.from_quat(np.random.default_rng(0).normal(size=(100, 4)))
FIRST, SECOND = PAIRS[:50], PAIRS[50:]


def test_a_quarter_turn_about_z_is_an_offset_along_z():
    start, end = np.array([7, 1.0, 0, 0, 0]), np.array([9, 0.5**0.5, 0, 0, 0.5**0.5])
    offset = Geometry(quaternions=(1,)).offset(start, end)
    np.testing.assert_allclose(offset, [2, 0, 0, 0, 4 * np.sin(np.pi / 8)], atol=1e-6)


@pytest.mark.parametrize("scalar_first", [True, False])
def test_offsets_have_scipys_angle_in_either_order_and_can_be_undone(scalar_first):
    start, end = (turns.as_quat(scalar_first=scalar_first) for turns in (FIRST, SECOND))
    geometry = Geometry(quaternions=(0,))
    offset = geometry.offset(start, end)
    angles = (SECOND * FIRST.inv()).magnitude()
    np.testing.assert_allclose(np.linalg.norm(offset, axis=1), 4 * np.sin(angles / 4), atol=1e-6)
    agreement = (geometry.shifted(start, offset) * end).sum(axis=1)
    np.testing.assert_allclose(np.abs(agreement), 1, atol=1e-6)


def test_the_two_axes_are_in_the_worlds_frame_and_the_bodys():
    start, end = (turns.as_quat(scalar_first=True) for turns in (FIRST, SECOND))
    geometry = Geometry(quaternions=(0,))
    world, (body,) = geometry.offset(start, end)[:, 1:], geometry.other_axes(start, end)
    np.testing.assert_allclose(np.cross(world, (SECOND * FIRST.inv()).as_rotvec()), 0, atol=1e-6)
    np.testing.assert_allclose(FIRST.apply(body), world, atol=1e-6)


def test_only_four_numbers_of_unit_length_are_a_quaternion():
    rows = np.c_[FIRST.as_rotvec(), FIRST.as_quat(), SECOND.as_quat()]
    assert find_quaternions(rows) == (3, 7)
    assert find_quaternions(np.eye(4)) == ()


@pytest.mark.parametrize("signed", [True, False])
def test_probing_finds_the_rotation_its_tolerance_and_whether_its_sign_counts(signed):
    goals = goals_of(globe(signed))
    assert goals.geometry == Geometry(quaternions=(1,), signed=signed)
    np.testing.assert_allclose(goals.tolerance[2:], 0.3, rtol=0.1)
    assert goals.tolerance[0] == np.inf


def test_a_saved_and_an_exported_policy_take_either_sign_of_a_goal(tmp_path):
    run = afterwit.train("her", globe, out=tmp_path, steps=200, quiet=True, **QUICK)
    assert "quaternion starts at number 1" in run.policy.info["measured"]
    seen = globe().reset(seed=0)[0]
    negated = seen | {"desired_goal": seen["desired_goal"] * [1, -1, -1, -1, -1]}
    action = run.policy.act(seen)
    np.testing.assert_allclose(afterwit.load(tmp_path).act(negated), action, atol=1e-5)

    runtime = require("onnxruntime")
    afterwit.export(tmp_path, out=tmp_path / "policy.onnx")
    session = runtime.InferenceSession(tmp_path / "policy.onnx")
    inputs = {one.name: np.float32(negated[one.name][None]) for one in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, inputs)[0][0], action, atol=1e-4)


def test_quaternions_that_do_not_fit_the_goal_are_refused(tmp_path):
    with pytest.raises(afterwit.InputError, match="goal_quaternions"):
        afterwit.train("her", globe, out=tmp_path, goal_quaternions=[2], **QUICK)
