import os
import sys
from pathlib import Path

import absl.logging
import jax
import pytest

import afterwit
from toy_envs import QUICK

# Compiling is most of the tests' time, and XLA's older code generator takes a third less.
# XLA aborts on a flag that it does not know, and later releases have dropped this one.
if jax.__version_info__ < (0, 11):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
# What is compiled is kept for later runs of the tests, apart from the user's own cache.
CACHE = os.environ.get("AFTERWIT_TEST_CACHE") or Path(__file__).parents[1] / ".test_cache"
os.environ.update(XDG_CACHE_HOME=str(CACHE), JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_compilation_cache_dir", f"{CACHE}/afterwit/jax")
# A library that sets up logging as it is imported closes every handler. absl's would then close
# the file in which pytest captures output, and all later tests would fail.
absl.logging.get_absl_handler().python_handler.stream = sys.__stderr__
# The files whose runs are long enough to repay optimised code.
LEARNING = ("learning", "imitation", "own_code")


def optimise(is_on):
    """For this process, and for those that it starts."""
    jax.config.update("jax_disable_most_optimizations", not is_on)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not is_on)


optimise(False)


def pytest_configure(config):
    config.addinivalue_line("markers", "learning: trains until it has learned; make test-learning")
    config.addinivalue_line("markers", "processes: trains in several processes; make test-learning")


@pytest.fixture(autouse=True)
def optimised_where_it_pays(request):
    optimise(
        request.path.stem.endswith(LEARNING) or bool(request.node.get_closest_marker("learning"))
    )
    yield
    optimise(False)


@pytest.fixture(scope="session")
def short_run(tmp_path_factory):
    """A finished run that tests may read and must not change."""
    out = tmp_path_factory.mktemp("short") / "run"
    extras = {"save_interval": 400, "log_formats": ["csv", "log", "json", "tensorboard"]}
    return afterwit.train("her", "toy_envs:Point-v0", out=out, steps=800, **QUICK, **extras)
