"""The settings and log keys of a2c, acer, acktr, ppo1, ppo2, trpo_mpi and gail."""

import dataclasses
import math
import typing

from afterwit.baselines.translation.plan import ENDLESS, Dialect, Plan
from afterwit.core.errors import InputError
from afterwit.envs import games
from afterwit.maths.schedules import Schedule, share_left

_CLONING_BATCH, _GAIL_BATCH = 128, 1024
_NO_GRAPH = "there is no TensorFlow graph"


def _shared(plan: Plan, length: str, log_interval: int | None) -> int:
    """Returns the steps in an update."""
    plan.network()
    plan.keep("gamma", "reward_scale")
    plan.rename(ent_coef="entropy_weight", **{length: "rollout_length"})
    if "value_network" in plan.old:
        kinds = {None: "shared", "shared": "shared", "copy": "separate"}
        if (kind := plan.take("value_network")) not in list(kinds):
            raise InputError(f"value_network must be None, shared or copy, not {kind!r}.")
        plan.new["value_network"] = kinds[kind]
    elif str(plan.value("network")).endswith("lstm"):
        plan.new["value_network"] = "shared"
    if plan.switch("normalize_observations"):
        plan.new |= {"normalise_inputs": True, "input_clip": 5}
    update = plan.size("rollout_length") * plan.size("num_envs")
    interval = 1 if log_interval is None else plan.count("log_interval", log_interval)
    plan.new["eval_interval"], plan.own["update"] = update * interval, update
    return update


def _rmsprop_family(plan: Plan) -> None:
    _shared(plan, "nsteps", 100)
    plan.rename(lr="learning_rate", lrschedule="schedule")
    plan.clipping("max_grad_norm")


def _a2c(plan: Plan) -> None:
    _rmsprop_family(plan)
    plan.rename(vf_coef="value_weight", alpha="rmsprop_decay", epsilon="rmsprop_epsilon")


def _acer(plan: Plan) -> None:
    _rmsprop_family(plan)
    plan.keep("replay_ratio", "trust_region")
    plan.new["diagnostics"] = True
    plan.rename(q_coef="value_weight", rprop_alpha="rmsprop_decay", rprop_epsilon="rmsprop_epsilon")
    plan.rename(c="truncation", alpha="average_decay", delta="trust_bound")
    for old, new, default in (
        ("buffer_size", "buffer_size", 50_000),
        ("replay_start", "learning_starts", 10_000),
    ):
        if old in plan.old or plan.value("replay_ratio"):  # Baselines counts them for each env.
            plan.new[new] = plan.count(old, default, least=0) * plan.size("num_envs")
            plan.origins[new] = old


def _acktr(plan: Plan) -> None:
    _rmsprop_family(plan)
    plan.rename(vf_coef="value_weight", vf_fisher_coef="value_fisher_weight", kfac_clip="max_kl")
    plan.fixed("nprocs", 32, "Baselines never used it")
    plan.fixed("is_async", False, "factors are inverted in step, so that a seed fixes the result")
    _checkpoints(plan, "checkpoint{:05}")


def _checkpoints(plan: Plan, name: str, setting: str = "save_interval") -> None:
    if interval := plan.count(setting, least=0):
        plan.own["save"] = interval * plan.own["update"], name
        plan.own["log_steps"] = plan.new["eval_interval"]
        plan.new["eval_interval"] = math.gcd(plan.own["save"][0], plan.own["log_steps"])


def _scheduled(plan: Plan, old: str, new: str, schedule: str) -> None:
    """A number is constant. A function of the share left must be one of the core's schedules."""
    if (value := plan.take(old)) is None:
        return
    plan.new[new], plan.new[schedule], plan.origins[new] = value, "constant", old
    if callable(value):
        start, shares = float(value(1.0)), [step / 101 for step in range(101)]
        for name in typing.get_args(Schedule):
            if all(math.isclose(value(1 - s), start * share_left(name, s)) for s in shares):
                plan.new[new], plan.new[schedule] = start, name
                return
        raise InputError(f"As a function, {old} must be constant or fall linearly to 0.")


def _ppo2(plan: Plan) -> None:
    is_tuned = plan.value("schedule") == "linear" or games.kind_of(str(plan.env.env)) != "none"
    _shared(plan, "nsteps", 1 if is_tuned else 10)
    plan.rename(nminibatches="minibatches", noptepochs="epochs")
    plan.rename(lam="gae_lambda", vf_coef="value_weight")
    plan.clipping("max_grad_norm")
    _scheduled(plan, "lr", "learning_rate", "schedule")
    _scheduled(plan, "cliprange", "clip_range", "clip_schedule")
    _checkpoints(plan, "checkpoints/{:05}")
    for name in ("eval_env", "init_fn", "update_fn"):
        plan.own[name] = plan.take(name)
    if plan.own["update_fn"]:
        plan.own.setdefault("log_steps", plan.new["eval_interval"])
        plan.new["eval_interval"] = plan.own["update"]
    plan.fixed("model_fn", None, _NO_GRAPH)
    plan.fixed("comm", None, "a run is shared by all the launcher's ranks")
    plan.fixed("mpi_rank_weight", 1, "ranks are weighted by their share of the envs")


def _limits(plan: Plan, update: int) -> None:
    """ppo1 and trpo_mpi end by steps, updates, episodes or seconds."""
    counts = {name: plan.count(name, least=0) for name in ("max_iters", "max_episodes")}
    limits = {**counts, "max_seconds": plan.number("max_seconds", 0, least=0)}
    if sum(map(bool, [plan.new["steps"], *limits.values()])) > 1:
        raise InputError("Give only one of the steps, max_iters, max_episodes and max_seconds.")
    plan.new["steps"] = plan.new["steps"] or counts["max_iters"] * update
    if limits["max_episodes"] or limits["max_seconds"]:
        if plan.value("schedule") != "constant":
            raise InputError("A schedule needs a budget in steps or in max_iters.")
        plan.new["steps"] = ENDLESS
    plan.own |= {**limits, "callback": plan.take("callback")}


def _ppo1(plan: Plan) -> None:
    plan.new["schedule"] = plan.take("schedule", "constant")
    plan.rename(clip_param="clip_range", entcoeff="entropy_weight", lam="gae_lambda")
    plan.rename(optim_epochs="epochs", optim_stepsize="learning_rate", optim_batchsize="batch_size")
    plan.keep("adam_epsilon")
    _limits(plan, _shared(plan, "timesteps_per_actorbatch", None))


def _trpo(plan: Plan) -> None:
    plan.keep("max_kl")
    plan.rename(lam="gae_lambda", cg_iters="cg_iterations", cg_damping="damping")
    plan.rename(vf_iters="epochs", vf_stepsize="learning_rate")
    _limits(plan, _shared(plan, "timesteps_per_batch", None))


def _demonstrations(plan: Plan) -> None:
    plan.rename(expert_path="demos", policy_hidden_size="hidden")
    plan.keep("unpickle_demos")
    plan.new["clip_demo_actions"] = True  # Baselines recorded actions before the env clipped them.
    if (episodes := plan.count("traj_limitation", -1, least=-1)) >= 0:
        plan.new["demo_episodes"], plan.origins["demo_episodes"] = episodes, "traj_limitation"


def _gail(plan: Plan) -> None:
    _demonstrations(plan)
    plan.keep("max_kl")
    plan.rename(g_step="discriminator_interval", d_step="discriminator_updates")
    plan.rename(adversary_hidden_size="discriminator_hidden", policy_entcoeff="entropy_weight")
    plan.rename(adversary_entcoeff="discriminator_entropy")
    if plan.take("algo", "trpo") == "ppo":
        plan.new["optimiser"] = "ppo"
        plan.new["rollout_length"] = _GAIL_BATCH
    plan.new["discriminator_batch"] = max(1, _GAIL_BATCH // plan.size("discriminator_updates"))
    if plan.switch("pretrained"):
        plan.new["pretrain_steps"] = plan.count("BC_max_iter", 10_000) * _CLONING_BATCH
    plan.fixed("BC_max_iter", None, "pretrained is off")
    update = _GAIL_BATCH * plan.size("num_envs") * plan.size("discriminator_interval")
    plan.new["eval_interval"] = plan.own["update"] = update
    _checkpoints(plan, plan.take("checkpoint"), "save_per_iter")


def _cloning(plan: Plan) -> None:
    _demonstrations(plan)
    steps = plan.count("BC_max_iter", 100_000) * _CLONING_BATCH
    plan.new |= {"steps": steps, "eval_interval": max(_CLONING_BATCH, steps // 10)}
    plan.new |= {"batch_size": _CLONING_BATCH, "learning_rate": 3e-4, "schedule": "constant"}
    plan.new |= {"validation_share": 0.3, "patience": 0, "input_clip": 5}


_A2C_KEYS = {
    "nupdates": "updates",
    "total_timesteps": "total/steps",
    "fps": "fps",
    "policy_entropy": "train/entropy",
    "value_loss": "train/value_loss",
    "explained_variance": "train/explained_variance",
    "eprewmean": "return",
    "eplenmean": "length",
}
_ACER_KEYS = {
    "total_timesteps": "total/steps",
    "fps": "fps",
    "mean_episode_length": "length",
    "mean_episode_reward": "return",
    "loss": "whole_loss",
    "loss_q": "train/value_loss",
    "loss_policy": "whole_policy_loss",
    "loss_f": "train/truncated_loss",
    "loss_bc": "train/correction_loss",
    "entropy": "train/entropy",
    "explained_variance": "train/explained_variance",
    "norm_grads": "train/gradient_norm",
    "norm_grads_q": "train/value_gradient_norm",
    "norm_grads_policy": "train/policy_gradient_norm",
    "avg_norm_grads_f": "train/z_norm",
    "avg_norm_k": "train/k_norm",
    "avg_norm_g": "train/g_norm",
    "avg_norm_k_dot_g": "train/k_dot_g",
    "avg_norm_adj": "train/adjustment",
}
_PPO2_KEYS = {
    "fps": "fps",
    "eprewmean": "return",
    "eplenmean": "length",
    "eval_eprewmean": "test/mean_return",
    "eval_eplenmean": "test/mean_length",
    "misc/serial_timesteps": "serial_steps",
    "misc/nupdates": "updates",
    "misc/total_timesteps": "total/steps",
    "misc/explained_variance": "train/explained_variance",
    "misc/time_elapsed": "total/seconds",
    "loss/policy_loss": "train/policy_loss",
    "loss/value_loss": "train/value_loss",
    "loss/policy_entropy": "train/entropy",
    "loss/approxkl": "train/kl",
    "loss/clipfrac": "train/clip_fraction",
}
_ITERATION_KEYS = {
    "ev_tdlam_before": "train/explained_variance",
    "EpLenMean": "length",
    "EpRewMean": "return",
    "EpThisIter": "new_episodes",
    "EpisodesSoFar": "episodes",
    "TimestepsSoFar": "total/steps",
    "TimeElapsed": "total/seconds",
}
_PPO1_KEYS = _ITERATION_KEYS | {
    "loss_pol_surr": "train/policy_loss",
    "loss_pol_entpen": "entropy_penalty",
    "loss_vf_loss": "whole_value_loss",
    "loss_kl": "train/kl",
    "loss_ent": "train/entropy",
}
_TRPO_KEYS = _ITERATION_KEYS | {
    "optimgain": "train/surrogate",
    "surrgain": "bare_surrogate",
    "entloss": "entropy_bonus",
    "meankl": "train/kl",
    "entropy": "train/entropy",
}
_GAIL_KEYS = _TRPO_KEYS | {
    "EpRewMean": "learned_return",
    "EpTrueRewMean": "return",
    "discriminator_loss": "train/discriminator_loss",
    "discriminator_accuracy": "train/discriminator_accuracy",
}

A2C = Dialect("a2c", "baselines", _a2c, _A2C_KEYS)
ACER = Dialect("acer", "baselines", _acer, _ACER_KEYS, window=40)
ACKTR = Dialect("acktr", "baselines", _acktr, _A2C_KEYS | {"policy_loss": "train/policy_loss"})
PPO1 = Dialect("ppo", "ppo1", _ppo1, _PPO1_KEYS)
PPO2 = Dialect("ppo", "ppo2", _ppo2, _PPO2_KEYS)
TRPO = Dialect("trpo", "baselines", _trpo, _TRPO_KEYS, window=40)
GAIL = dataclasses.replace(TRPO, algorithm="gail", translate=_gail, keys=_GAIL_KEYS)
CLONING = Dialect(
    "bc",
    None,
    _cloning,
    {"train_loss": "train/cloning_loss", "validation_loss": "train/validation_loss"},
)
