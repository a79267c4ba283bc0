"""The program that talks to the GPUs' drivers, so that a call that hangs or crashes hurts nobody.

For each line of `OpenNodes` on stdin, it writes a line with an `Answer`, about a second after the
last. Its argument is the same for all the collectors of a job. Without one, it lists the GPUs.
"""

import hashlib
import os
import socket
import sys
import time
from pathlib import Path

import msgspec

from hrrstream.sources.collector.gpu import _devices
from hrrstream.sources.collector.gpu._amd import Amd
from hrrstream.sources.collector.gpu._vendor import Answer, Gpu, Reading, Users, Vendor

_PERIOD_SECONDS = 1.0
_LEAST_PERIOD_SECONDS = 0.1


class _GpuPoller:
    """Reads one GPU, if this is the first of the job's collectors on the host to claim it."""

    def __init__(self, gpu: Gpu, job: str) -> None:
        self._gpu = gpu
        digest = hashlib.sha256(os.fsencode(f"{os.getuid()} {job} {gpu.identity.uuid}"))
        # An abstract socket's name is a lock that needs no file, and ends with its holder.
        self._address = f"\0hrrstream-gpu-{digest.hexdigest()}"
        self._claim: socket.socket | None = None
        self._ecc_errors: float | None = None

    def read(self, users: Users) -> Reading | None:
        if users and not self._claim:
            self._claim = socket.socket(socket.AF_UNIX)
            try:
                self._claim.bind(self._address)
            except OSError:
                self._release()
        if not self._claim:
            return Reading(self._gpu.identity, users) if users else None
        # The GPU is read once more after its last user has ended, since a fault may have ended that
        # user.
        counters, marks = self._gpu.read()
        before, self._ecc_errors = self._ecc_errors, counters.get("ecc_errors", self._ecc_errors)
        if before is not None and (errors := int((self._ecc_errors or 0) - before)) > 0:
            marks.append(("ecc", {"reason": "uncorrectable memory error", "errors": errors}))
        if not users:
            self._release()
        return Reading(self._gpu.identity, users, counters, marks)

    def _release(self) -> None:
        if self._claim:
            self._claim.close()
        self._claim = self._ecc_errors = None


def _find_vendors() -> tuple[list[Vendor], list[str]]:
    vendors: list[Vendor] = []
    problems = []
    if _devices.exists(*_devices.NVIDIA_CONTROLS):
        try:
            from hrrstream.sources.collector.gpu._nvidia import Nvidia

            vendors.append(Nvidia())
        except Exception as error:  # The module that defines NVML's errors may be what failed.
            problems.append(f"NVML could not be used ({error}); check `nvidia-smi`")
    if _devices.exists(_devices.AMD_CONTROL):
        vendors.append(Amd(Path(_devices.root())))
    return vendors, problems


def _send(answer: Answer) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
    sys.stdout.buffer.flush()


def main(job: str | None = None) -> None:
    vendors, problems = _find_vendors()
    if job is None or not vendors:
        return _send(Answer([Reading(x.identity, {}) for v in vendors for x in v.gpus], problems))
    pollers = [[_GpuPoller(gpu, job) for gpu in vendor.gpus] for vendor in vendors]
    for line in sys.stdin.buffer:
        nodes = msgspec.json.decode(line, type=_devices.OpenNodes)
        readings = [
            poller.read(users)
            for vendor, its_pollers in zip(vendors, pollers, strict=True)
            for poller, users in zip(its_pollers, vendor.users(nodes), strict=True)
        ]
        _send(Answer(list(filter(None, readings)), problems))
        time.sleep(_LEAST_PERIOD_SECONDS)  # Faults can come in storms.
        vendors[0].wait(_PERIOD_SECONDS - _LEAST_PERIOD_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
