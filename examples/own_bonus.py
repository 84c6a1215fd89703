"""A bonus of your own: until it is at its goal, the learner is paid for gentle actions."""

import afterwit


def gentleness(steps, goals):
    """For each replayed step, the share of a miss's cost that the learner gets back.

    The arrays are NumPy's, or JAX's under the compiled driver, so this uses only their own methods.
    """
    return 0.2 * (1 - (steps.action**2).mean(axis=1))


if __name__ == "__main__":
    for driver in ("host", "compiled"):
        run = afterwit.train(
            "her", "jax/PlanarPusher-v0", bonus=gentleness, driver=driver, steps=20_000
        )
        print(f"{driver}: {afterwit.evaluate(run.policy, episodes=20).success_rate:.0%}")
