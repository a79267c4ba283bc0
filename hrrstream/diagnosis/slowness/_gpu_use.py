"""How each GPU of a job spends the time in which the job is at work."""

from collections.abc import Iterable
from typing import NamedTuple

from hrrstream.diagnosis._digest import Gpu, Role
from hrrstream.diagnosis._subject import Subject
from hrrstream.model._text import counted

_FEWEST_CALLS = 20


class GpuUse(NamedTuple):
    subject: Subject
    gpu: Gpu
    paused: int
    """The time that is left out as start-up, compilation, checkpoints or a lack of requests."""

    @property
    def label(self) -> str:
        label = f"{self.subject.label}'s GPU {self.gpu.device}".rstrip()
        return f"in {counted(self.gpu.bursts, 'burst')}, {label}" if self.gpu.bursts else label

    @property
    def wall(self) -> int:
        return self.gpu.wall - self.paused

    @property
    def idle(self) -> int:
        return max(self.wall - self.gpu.busy, 0)

    @property
    def exposed(self) -> int:
        return self.gpu.communication - self.gpu.overlap

    @property
    def gaps(self) -> list[int]:
        """The busiest stream's idle time, by cause."""
        pairs = zip(self.gpu.short_gaps, self.gpu.long_gaps, strict=True)
        gaps = [short + long for short, long in pairs]
        long_total = sum(self.gpu.long_gaps) or 1
        # A pause of the device lies within a long gap of each of its streams.
        left_out = (x * min(self.paused, long_total) // long_total for x in self.gpu.long_gaps)
        return [gap - x for gap, x in zip(gaps, left_out, strict=True)]

    def share(self, nanoseconds: int) -> float:
        return nanoseconds / max(self.wall, 1)


def gpu_uses(subjects: Iterable[Subject]) -> list[GpuUse]:
    """Returns each GPU's use, except in processes that lost events, whose GPUs would seem idle."""
    return [
        GpuUse(subject, gpu, 0 if _pauses_in_steps(subject, gpu) else gpu.paused)
        for subject in subjects
        for gpu in subject.digest.gpus
        if gpu.calls >= _FEWEST_CALLS and not subject.process.lost
    ]


def _pauses_in_steps(subject: Subject, gpu: Gpu) -> bool:
    """Whether most steps have a pause, which is then a part of the work."""
    if not gpu.pauses or subject.digest.cadence != Role.STEP:
        return False
    periods = subject.digest.periods
    at_work = sum(x.inside + x.loaded_between for x in periods)
    return 2 * gpu.pauses > max(sum(x.steps for x in periods), 2) and at_work >= gpu.paused
