"""The commands that score, record, show or export a trained policy."""

import json

import afterwit
from afterwit.cli.parser import ENV_KWARGS, MODEL, TRUST, Parser
from afterwit.core.errors import printable
from afterwit.core.settings import whole_number


def evaluate(parser: Parser) -> None:
    """Score a policy without exploration."""
    _add_playing(parser)
    parser.add("--json", "print the score as one JSON object")
    parser.add("--info-keys A,B", "keys of info to average [the run's]")
    parser.add("--stochastic", "draw the actions")
    parser.add("--reset-options JSON", "options for the env's reset()")
    options = parser.parse()
    as_json = options.pop("json", False)
    whole_number("episodes", options.get("episodes", 1), least=1)  # Before loading, which is slow.
    policy = afterwit.load(options.pop("model"), network=options.pop("network", None))
    keys = options.pop("info_keys", None) or policy.info.get("info_keys") or ()
    score = afterwit.evaluate(policy, info_keys=keys, **options)
    if as_json:
        names = ["episodes", "dropped_episodes", "mean_length", "mean_return", "return_interval"]
        names += ["success_rate", "success_interval", "any_step_success_rate", "terminated_share"]
        names += ["assisted_episodes", "cut_episodes"]
        print(json.dumps(score.info_means | {name: getattr(score, name) for name in names}))
        return
    print_score(score)
    for key, mean in score.info_means.items():
        print(printable(f"{key:9} {mean:.4g} on the last step"))


def record(parser: Parser) -> None:
    """Write a policy's episodes as demonstrations."""
    _add_playing(parser, seed=1000)
    parser.add("--out PATH", "the .npz file to write, or the dataset's folder", required=True)
    parser.add("--format NAME", "npz, or lerobot for a LeRobotDataset [npz]")
    parser.add("--stochastic", "sample the actions from the policy")
    parser.add("--control-rate HZ", "env steps a second, on the wall clock [the run's]")
    parser.add("--only-successes", "play on until --episodes have succeeded")
    options = parser.parse()
    print_score(afterwit.record(options.pop("model"), **options))


def play(parser: Parser) -> None:
    """Watch a policy in a window, or write a video of it."""
    _add_playing(parser, episodes=5)
    parser.add("--video FILE", "write an .mp4 or .gif, which needs no display")
    options = parser.parse()
    if score := afterwit.play(options.pop("model"), **options):
        success = "" if score.success_rate is None else f", success {score.success_rate:.0%}"
        print(f"Episodes {score.episodes}, mean return {score.mean_return:.2f}{success}.")
    if "video" in options:
        print(printable(f"Video: {options['video']}"))


def export(parser: Parser) -> None:
    """Write a policy as an ONNX model."""
    _add_model(parser)
    parser.add("--out FILE", "the file to write, such as policy.onnx", required=True)
    options = parser.parse()
    print(printable(f"Model: {afterwit.export(options.pop('model'), **options)}"))


def _add_model(parser: Parser) -> None:
    parser.add("model MODEL", MODEL)
    parser.add("--network MODULE:NAME", "your own network, if the model was trained with one")


def _add_playing(parser: Parser, episodes: int = 100, seed: int = 0) -> None:
    _add_model(parser)
    parser.add("--env ENV", "the env to play in [that of the run's tests]")
    parser.add_all(ENV_KWARGS | TRUST)
    parser.add("--episodes N", f"episodes to play [{episodes}]")
    parser.add("--seed S", f"seed of the episodes [{seed}]")


def print_score(score: "afterwit.Score") -> None:
    print(f"episodes  {score.episodes}")
    if score.dropped_episodes:
        print(f"dropped   {score.dropped_episodes} of them blew up, and count as failures")
    if score.assisted_episodes:
        print(f"assisted  {score.assisted_episodes} of them, which count as failures")
    if score.cut_episodes:
        print(f"cut       {score.cut_episodes} of them did not end, so there is no success rate")
    if score.success_rate is not None:
        print(f"success   {_with_interval(score.success_rate, score.success_interval, '.1%')}")
        print(f"          on the last step; {score.any_step_success_rate:.1%} on any step")
    print(f"return    {_with_interval(score.mean_return, score.return_interval, '.2f')}")
    print(f"length    {score.mean_length:.1f} steps; {score.terminated_share:.1%} terminated")


def _with_interval(value: float, interval: tuple[float, float] | None, form: str) -> str:
    around = f"  (95% interval {interval[0]:{form}} to {interval[1]:{form}})" if interval else ""
    return f"{value:{form}}{around}"
