"""Which collector of this process holds which GPU."""

import os
from collections.abc import Iterable

from hrrstream.model._errors import ConflictError

GPU_SOURCES = ("cuda", "hip")

_holders: dict[tuple[str, int], tuple[object, str]] = {}
os.register_at_fork(after_in_child=_holders.clear)


def claim(owner: object, name: str, sources: Iterable[str], devices: list[int]) -> None:
    """Takes all of the devices or none. `setdefault` is atomic, so no lock is held over a fork."""
    for source in sorted(set(sources).intersection(GPU_SOURCES)):
        for device in devices:
            holder, holder_name = _holders.setdefault((source, device), (owner, name))
            if holder is not owner:
                release(owner)
                raise ConflictError(
                    f"{source} device {device} is held by {holder_name}; "
                    "close that collector or claim other devices"
                )


def release(owner: object) -> None:
    for key, (holder, _) in _holders.copy().items():
        if holder is owner:
            _holders.pop(key, None)
