"""What Baselines' algorithms share."""

from afterwit.baselines.common.misc_util import set_global_seeds

__all__ = ["set_global_seeds"]
