"""Notices that only inform."""


class Remark(str):
    """A run logs it and shows it. Unlike other notices, it is no warning if the run is quiet."""
