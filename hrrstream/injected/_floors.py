"""The oldest versions of the libraries that we instrument, for the job and for `doctor` alike."""

import re

# Each distribution has its name in prose and the oldest version that we support.
_FLOORS = {"torch": ("PyTorch", "2.3"), "distributed": ("Dask", "2024.11")}


def why_too_old(distribution: str, version: str) -> str | None:
    name, floor = _FLOORS[distribution]
    # A build from an untagged checkout calls itself version 0.
    if not [1] <= _release(version) < _release(floor):
        return None
    return (
        f"{name} {version} is too old: tracing it needs {floor} or later, "
        f"so run `pip install -U {distribution}`"
    )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
