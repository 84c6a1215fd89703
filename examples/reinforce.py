"""An algorithm in one file: REINFORCE with a learned baseline (Williams, 1992)."""

import dataclasses

import jax
import optax

import afterwit
from afterwit.algorithms.policy_gradient import PolicyGradient, State, compiled, descend, mean
from afterwit.core.settings import setting
from afterwit.maths.returns import advantages
from afterwit.training.recipes import RECIPES, on_policy

ADAM = optax.scale_by_adam()


@dataclasses.dataclass(frozen=True)
class ReinforceSettings:
    baseline_weight: float = setting(0.5, "Weight of the baseline's squared error.", least=0)


class Reinforce(PolicyGradient):
    records = (ReinforceSettings,)

    def initial_state(self, weights):
        return State(weights, ADAM.init(weights))

    def learn(self, state, rollout, progress, rng):
        return self.update(state, rollout, self.shared.rate(progress))

    @compiled
    def update(self, state, rollout, rate):
        gradients, metrics = self.gradients(self.loss, state.weights, rollout, over=rollout)
        direction, optimiser = ADAM.update(self.shared.clip(gradients), state.optimiser)
        return State(descend(state.weights, direction, rate), optimiser), metrics

    def loss(self, weights, rollout):
        policy, values, _ = self.outputs(weights, rollout)
        returns = advantages(rollout.reward, rollout.discount, 0 * rollout.reward, gae_lambda=1)
        surprise = returns - values[..., 0]
        log_probability = self.distribution.log_probability(policy, rollout.action)
        gain = jax.lax.stop_gradient(surprise) * log_probability
        gain += self.shared.entropy_weight * self.distribution.entropy(policy)
        value_loss = mean(surprise**2, rollout)
        weight = self.settings[ReinforceSettings].baseline_weight
        return weight * value_loss - mean(gain, rollout), {"value_loss": value_loss}


RECIPES["reinforce"] = on_policy(Reinforce)

if __name__ == "__main__":
    settings = {"steps": 20_000, "rollout_steps": 256, "learning_rate": 0.005, "eval_episodes": 0}
    run = afterwit.train("reinforce", "CartPole-v1", **settings)
    print(afterwit.evaluate(run.policy, episodes=10).mean_return)
