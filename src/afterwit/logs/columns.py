"""What afterwit, Stable-Baselines3 and Baselines' algorithms call the same quantities."""

from afterwit.logs import progress

STEPS = (
    progress.STEPS,
    "time/total_timesteps",
    "time/total timesteps",
    "misc/total_timesteps",
    "total_timesteps",
    "TimestepsSoFar",
    "steps",
)
SECONDS = (
    "total/seconds",
    "time/time_elapsed",
    "misc/time_elapsed",
    "time_elapsed",
    "TimeElapsed",
    "total/duration",
)
TESTS = {
    "success": ("test/success_rate", "eval/success_rate"),
    "return": ("test/mean_return", "eval/mean_reward", "eval/return"),
}
TRAINING = {
    "success": ("train/success_rate", "rollout/success_rate"),
    "return": (
        "train/mean_return",
        "rollout/ep_rew_mean",
        "rollout/return_history",
        "eprewmean",
        "EpRewMean",
        "mean 100 episode reward",
        "mean_episode_reward",
    ),
    "validation_loss": progress.VALIDATION_LOSSES,
}
EPISODES = {"success": "is_success", "return": "r"}
# In whatever case a file has them.
LOWER_CASE = {
    name
    for names in (STEPS, SECONDS, *TESTS.values(), *TRAINING.values())
    for name in names
    if "/" in name
} | {"is_success"}
