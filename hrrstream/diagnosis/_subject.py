"""One process as detectors see it: its state now, and the digest of its past."""

import bisect
import functools
from typing import TypeVar

from hrrstream.analysis._causes import is_main
from hrrstream.diagnosis._digest import Digest, Role, role_of
from hrrstream.live._causes import Frame, frames
from hrrstream.live._states import ProcessState
from hrrstream.model import _categories as categories
from hrrstream.model._structs import Process, Record

_T = TypeVar("_T")
# An exception ends the step's span as it unwinds, and is recorded only later, at the top level.
_EXIT_NS = 10**9


class Subject:
    """One process: where it is, and the digest of what it did."""

    def __init__(self, state: ProcessState, digest: Digest | None) -> None:
        self.state = state
        self.digest = digest or Digest(
            process=state.process.process, last_progress_ts=state.last_event_ts
        )
        self.process: Process = state.process
        self.rank = state.process.rank
        self.parent: Subject | None = None
        self.children: list[Subject] = []

    @property
    def label(self) -> str:
        return f"pid {self.process.pid}" if self.rank is None else f"rank {self.rank}"

    @property
    def location(self) -> str:
        return f"pid {self.process.pid} on {self.process.host}"

    @property
    def is_running(self) -> bool:
        return self.state.state == "alive"

    @property
    def was_stopped(self) -> bool:
        """Whether the process is stopped by a signal, or was so when it died."""
        readings = self.digest.curve(categories.PROCESS, "stopped")
        last_was = self.state.state == "dead" and bool(readings and readings[-1][1])
        return self.state.state == "stopped" or last_was

    @property
    def has_failed(self) -> bool:
        return bool(self.process.signal or self.process.exit_code)

    @functools.cached_property
    def open(self) -> list[Record]:
        """Its open spans, oldest first. For a failed process, those open when it failed."""
        spans = [*self.state.open, *self.state.unwound]
        if self.state.state == "dead":  # Until then, a digest's open spans may have ended since.
            known = {span.id for span in spans}
            unended = (
                x
                for x in self.digest.unfinished
                if x.dur is None or (self.has_failed and self._ended_with_it(x))
            )
            spans += [x for x in unended if x.id is None or x.id not in known]
        spans = [span for span in spans if not field(span, "uncertain", bool)]
        return sorted(spans, key=lambda span: span.ts)

    def _ended_with_it(self, span: Record) -> bool:
        """The `step` source ends its last span at exit."""
        end = span.ts + (span.dur or 0)
        return span.category == categories.STEP and end >= (self.digest.last_progress_ts or 0)

    def age(self, span: Record) -> int:
        return self.state.as_of_ts - span.ts if span.dur is None else span.dur

    def marks(self, category: str) -> list[Record]:
        """Returns its marks, oldest first. The state adds those that the digest lacks."""
        rows = (*self.digest.marks, *self.state.stacks, *self.state.crashes)
        found = {(row.seq, row.tid): row for row in rows if row.category == category}
        return sorted(found.values(), key=lambda row: row.ts)

    @functools.cached_property
    def stacks(self) -> list[Record]:
        """The main thread's stacks since that thread last made progress, oldest first."""
        since = self.digest.last_progress_ts or 0
        rows = (x for x in self.marks(categories.STACK) if is_main(x))
        return [row for row in rows if row.ts >= since and frames(row)]

    @functools.cached_property
    def frames(self) -> list[Frame]:
        """The frames of the newest of `stacks`, innermost first."""
        if not self.stacks:
            return []
        own = frames(self.stacks[-1])
        if own[0].function != "_engine_run_backward":
            return own
        # On a GPU, PyTorch runs the backward pass on a thread that Python did not start.
        newest = {
            x.tid: frames(x) for x in self.marks(categories.STACK) if x.ts >= self.stacks[-1].ts
        }
        others = (x for x in newest.values() if x and x != own)
        return next((x for x in others if "bootstrap" not in x[-1].function), []) + own

    def step_at(self, ts: int) -> int | None:
        """Returns the number of the step that was under way at `ts`."""
        cut_short = (x for x in self.digest.unfinished if x.dur and ts <= x.ts + x.dur + _EXIT_NS)
        for span in (*self.open, *sorted(cut_short, key=lambda span: -span.ts)):
            number = field(span, "step", int)
            if span.ts <= ts and role_of(span.category, span.name) is Role.STEP:
                return number
        steps = self.digest.latest_steps if self.digest.cadence == Role.STEP else []
        if (index := bisect.bisect(steps, ts, key=lambda step: step.start) - 1) >= 0:
            step = steps[index]
            if ts < step.start + step.length:
                return step.step
        numbers = (field(span, "step", int) for span in reversed(self.open) if span.ts <= ts)
        return next((number for number in numbers if number is not None), None)


def field(row: Record, key: str, kind: type[_T]) -> _T | None:
    """A job can write any row, so a field counts only if it has the expected type."""
    value = (row.args or {}).get(key)
    return value if type(value) is kind else None
