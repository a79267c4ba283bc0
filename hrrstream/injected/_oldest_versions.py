"""The oldest versions of the libraries that we instrument, for the job and for `doctor` alike."""

import re

# Each distribution has its name in prose and the oldest version that we support.
_OLDEST = {"torch": ("PyTorch", "2.3"), "distributed": ("Dask", "2024.11")}


def why_too_old(distribution: str, version: str) -> str | None:
    name, oldest = _OLDEST[distribution]
    # A build from an untagged checkout calls itself version 0.
    if not [1] <= _release(version) < _release(oldest):
        return None
    return (
        f"{name} {version} is too old: tracing it needs {oldest} or later, "
        f"so run `pip install -U {distribution}`"
    )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
