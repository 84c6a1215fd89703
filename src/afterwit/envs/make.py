"""From what the user named to a Gymnasium env, or to a sentence on why there is none."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.metadata
import re
import sys
import sysconfig
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import gymnasium.experimental.functional

from afterwit.core.errors import InputError, describe, unknown
from afterwit.core.settings import Settings
from afterwit.core.spaces import single_spaces
from afterwit.core.spaces.goals import goal_shape
from afterwit.envs import dm_control, games, jax_names, kitchen, meta_world, names, robosuite
from afterwit.envs.adapters import NumPyVector, adapted, layers
from afterwit.envs.games import GameSettings, atari, retro
from afterwit.envs.goal_in_info import GoalInInfo
from afterwit.envs.joined_actions import with_joined_actions
from afterwit.envs.own_rewards import with_own_rewards
from afterwit.envs.places import Places
from afterwit.envs.robot import as_robot
from afterwit.envs.view import View, Viewed
from afterwit.goals.task import GoalTask

Env = gym.Env[Any, Any]
VectorEnv = gym.vector.VectorEnv[Any, Any, Any]
AnyEnv = Env | VectorEnv
FuncEnv = gym.experimental.functional.FuncEnv[Any, Any, Any, Any, Any, Any, Any]
EnvLike = str | Callable[[], AnyEnv | FuncEnv] | AnyEnv | FuncEnv
BIT_FLIPPING = "BitFlipping-v0"
_ENVS = (gym.Env, gym.vector.VectorEnv)


@dataclasses.dataclass(frozen=True)
class EnvSource:
    """A way to build copies of an env, or else the one instance that there is."""

    env: EnvLike
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    game: GameSettings | None = None  # How it is prepared, if it is the id of a game.
    _made: weakref.WeakValueDictionary[int, AnyEnv] = dataclasses.field(
        default_factory=weakref.WeakValueDictionary, compare=False
    )
    goal_in_info: bool = False  # Whether an env with no goal keys is to be asked for its goal.
    view: View = dataclasses.field(default_factory=View)

    def __post_init__(self) -> None:
        object.__setattr__(self, "env", adapted(self.env))
        is_env = isinstance(self.env, (str, *_ENVS)) or jax_names.is_jax_env(self.env)
        if not is_env and not callable(self.env):
            raise InputError(
                "env must be a Gymnasium id, a gymnasium.Env, or a function that returns one, "
                f"not {type(self.env).__name__}."
            )
        if self.kwargs and not self.id:
            raise InputError("env_kwargs need an env id; pass them where you build the env.")

    def __reduce__(self) -> tuple[Any, ...]:
        made = functools.partial(EnvSource, goal_in_info=self.goal_in_info, view=self.view)
        return made, (self.env, self.kwargs, self.game)

    @property
    def id(self) -> str | None:
        return self.env if isinstance(self.env, str) else None

    @property
    def is_instance(self) -> bool:
        """Such an env, perhaps a real robot, is never copied or closed."""
        return isinstance(self.env, _ENVS)

    def prepared(self, settings: Settings) -> tuple["EnvSource", Settings]:
        """Both, with any game's preparation settled."""
        if settings.get(GameSettings) is None:
            return self, settings
        settings = games.fit(settings, self.id, self.kwargs)
        game = settings[GameSettings]
        return dataclasses.replace(self, game=None if game.preprocess == "none" else game), settings

    @contextlib.contextmanager
    def opened(self) -> Iterator[AnyEnv]:
        env = self.make()
        try:
            yield env
        finally:
            if not self.is_instance:
                env.close()

    def make(self) -> AnyEnv:
        env, rate = self.build(), self.view.control_rate
        env = as_robot(env, rate) if self.is_instance or rate else env
        env = with_joined_actions(env) if isinstance(env, gym.Env) else env
        if isinstance(env, gym.Env) and kitchen.is_kitchen(env):
            env = kitchen.WithSuccess(env)
        env = self.with_goal(robosuite.mended(env) if isinstance(env, gym.Env) else env)
        env = with_own_rewards(env) if isinstance(env, gym.Env) else env
        env = names.env_as_in_data(env, self.view.data_parts)
        view = self.view.resolved(env)
        if isinstance(env, Viewed) and env.view.action_repeat == view.action_repeat != 1:
            # It is make_env's, and would hide the env's own steps from files and from hindsight.
            view = dataclasses.replace(view, success_key=view.success_key or env.view.success_key)
            env = env.env
        return Viewed(single(env, view.changes), view, time_limit(env)) if view.changes else env

    def viewed(self, view: View | None = None) -> "EnvSource":
        """With no `view`, it has the env's own steps and observations."""
        return dataclasses.replace(self, view=view or View())

    def places(self, task: GoalTask) -> Places | None:
        """None if the task leaves the env's observation as it is."""
        if not (task.has_goals or callable(task.tip)):
            return None
        with self.viewed().opened() as env:
            return Places.find(task, single(env, "declared goals"))

    def with_goal(self, env: AnyEnv) -> AnyEnv:
        if not self.goal_in_info or goal_shape(single_spaces(env)[0]) is not None:
            return env
        return GoalInInfo(single(env, "a goal in info"))

    def build(self) -> AnyEnv:
        """As the user gave it, with none of our wrappers."""
        if isinstance(self.env, _ENVS):
            return self.env
        if isinstance(self.env, str):
            env: Any = _make_by_id(self.env, self.kwargs, self.game)
        else:
            env = adapted(self.env()) if callable(self.env) else self.env
        if jax_names.is_jax_env(env):
            env = jax_names.builder().from_object(env)
        if not isinstance(env, _ENVS):
            raise InputError(
                f"The env function returned {type(env).__name__}, not a gymnasium.Env."
            )
        if id(env.unwrapped) in self._made:
            raise InputError(
                "The env function must return a new env each time it is called; "
                "if there is only one, pass the env itself."
            )
        self._made[id(env.unwrapped)] = env.unwrapped
        return env


def single(env: AnyEnv, user: str) -> Env:
    """Refuses a vector env on behalf of a `user` that needs one copy at a time."""
    if isinstance(env, gym.vector.VectorEnv):
        raise InputError(
            f"For {user}, env must not be a vector env; pass a function that returns one copy."
        )
    return env


def time_limit(env: AnyEnv) -> int | None:
    """The steps after which a wrapper, or a vector itself, cuts an episode, if one does."""
    chain = layers(env)
    # ManiSkill's wrapper is no TimeLimit, but has its attribute.
    limits = [vars(one).get("_max_episode_steps") for one in chain if isinstance(one, gym.Wrapper)]
    if isinstance(env, NumPyVector) and not any(limits):
        if env.members_have("_max_episode_steps"):
            return max(env.get_attr("_max_episode_steps"), key=lambda limit: limit or 0)  # type: ignore[no-any-return]
        holders = (holder for one in chain for holder in (one, getattr(one, "spec", None)))
        names = ("max_episode_steps", "max_episode_length")  # The second is Isaac Lab's.
        limits = [getattr(holder, name, None) for holder in holders for name in names]
        limits = list(filter(None, limits))[:1]
    return min(map(int, filter(None, limits)), default=None)


def method(env: AnyEnv, name: str) -> Any:
    """Gymnasium's wrappers forward nothing; this finds the outermost that has the method."""
    if isinstance(env, gym.vector.VectorEnv):
        return adapted(env).method(name)
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def located(error: BaseException) -> str:
    """An env's exception and where it was raised: in a library, and last in the user's own code."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_file()]
    libraries = (*map(sysconfig.get_path, ("stdlib", "purelib")), str(Path(__file__).parents[1]))
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    places = dict.fromkeys(f"{f.filename}:{f.lineno} in {f.name}" for f in frames[-1:] + own[-1:])
    return f"{describe(error)}, at {', from '.join(places)}"


def versions() -> dict[str, str]:
    """Versions that decide what a run computes. One env id is not one task across simulators."""
    packages = ("afterwit", "jax", "numpy", "gymnasium", "gymnasium-robotics", "mujoco")
    optional = ("ale-py", "dm-control", "metaworld", "stable-retro")
    loaded = [name for name in optional if name.replace("-", "_") in sys.modules]
    return {package: importlib.metadata.version(package) for package in (*packages, *loaded)}


def register_again(spec: gym.envs.registration.EnvSpec) -> None:
    """In a process that has not run the user's script. A package's own ids must come first."""
    if str(spec.entry_point).startswith("gymnasium_robotics"):
        import_robotics()
    elif str(spec.entry_point).startswith("ale_py"):
        _import_atari()
    gym.registry[spec.id] = spec


def import_robotics() -> None:
    importlib.import_module("gymnasium_robotics")


def _import_atari() -> None:
    ale = games.emulator_package("atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # Or it prints a banner.


def _make_by_id(env_id: str, kwargs: Mapping[str, Any], game: GameSettings | None) -> Env:
    if jax_names.is_jax_id(env_id):  # It imports any module that the id names.
        in_jax: Env = jax_names.builder().from_id(env_id, kwargs)
        return in_jax
    name = env_id.rpartition(":")[2]
    if dm_control.is_task(name):
        return dm_control.make(name, kwargs)
    kind = games.kind_of(name)
    kwargs = {key: v for key, v in kwargs.items() if not (game and key in games.TWINS.values())}
    if kind == "retro":
        env = retro.make(name, kwargs, game)
    elif kind == "atari" and (game or name not in gym.registry):
        _import_atari()
        env = _make_registered(name, {**kwargs, **atari.BARE} if game else kwargs)
        env = atari.Atari(env, game) if game else env
    else:
        return _make_registered(name, kwargs)
    return gym.wrappers.TimeLimit(env, game.max_game_steps) if game and game.max_game_steps else env


def _make_registered(name: str, kwargs: Mapping[str, Any]) -> Env:
    if BIT_FLIPPING not in gym.registry:
        gym.register(BIT_FLIPPING, "afterwit.envs.bit_flipping:make", disable_env_checker=True)
    if name.startswith(meta_world.PREFIX):
        meta_world.register()
    elif name not in gym.registry:
        import_robotics()
    _require_current(name)
    try:
        return gym.make(name, **kwargs)
    except Exception as error:
        raise InputError(f"Could not build {name} ({located(error)}).") from error


def _require_current(name: str) -> None:
    """Refuses unknown ids, and retired ones such as those that need the abandoned mujoco-py."""
    usable = {key: s for key, s in gym.registry.items() if "MujocoPy" not in str(s.entry_point)}
    if name in usable:
        return
    task = re.sub(r"-v\d+$", "", name)
    siblings = [spec for key, spec in usable.items() if key.startswith(f"{task}-v")]
    if siblings:
        newest = max(siblings, key=lambda spec: spec.version or 0)
        raise InputError(f"{name} is not available; use {newest.id}.")
    raise unknown("env", name, usable)
