"""Hindsight Experience Replay in minutes on two cores. __init__.pyi lists the public names."""

import lazy_loader as _lazy_loader

from afterwit.envs import robotics as _robotics

__version__ = "0.1.0"
# Each is imported on first use, so that `import afterwit` loads neither JAX nor MuJoCo.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

_robotics.patch_on_import()
