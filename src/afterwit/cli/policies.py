"""The commands that show a trained policy, or take it elsewhere."""

import argparse

import afterwit
from afterwit.cli import flags
from afterwit.cli.main import _MODEL, _add_env_kwargs, _Parser


def play(parser: _Parser, arguments: list[str]) -> int:
    """Watch a policy in a window, or write a video of it."""
    _add_model(parser)
    parser.add_argument("--video", metavar="FILE", help="an .mp4 or .gif; needs no display")
    parser.add_argument("--env", help="default: the env that it was trained on")
    _add_env_kwargs(parser)
    parser.add_argument("--episodes", metavar="N", default=argparse.SUPPRESS, help="default: 5")
    parser.add_argument("--seed", metavar="S", default=argparse.SUPPRESS, help="default: 0")
    options = flags.parse(parser, arguments)
    if score := afterwit.play(options.pop("model"), **options):
        success = "" if score.success_rate is None else f", success {score.success_rate:.0%}"
        print(f"Episodes {score.episodes}, mean return {score.mean_return:.2f}{success}.")
    if options["video"]:
        print(f"Video: {options['video']}")
    return 0


def export(parser: _Parser, arguments: list[str]) -> int:
    """Write a policy as an ONNX model."""
    _add_model(parser)
    parser.add_argument("--out", metavar="FILE", required=True, help="such as policy.onnx")
    options = flags.parse(parser, arguments)
    print(f"Model: {afterwit.export(options.pop('model'), **options)}")
    return 0


def _add_model(parser: _Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("--network", metavar="MODULE:NAME", help="if it was trained with your own")
