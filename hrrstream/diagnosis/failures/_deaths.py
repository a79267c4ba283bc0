"""Which of a job's failures came first, and which only followed from it."""

import re
import signal
from typing import NamedTuple

from hrrstream.diagnosis._job import Job
from hrrstream.diagnosis._subject import Subject, field
from hrrstream.diagnosis.failures._waiting import AFTERMATH_NS, failed_collectives
from hrrstream.model._categories import CRASH, is_collective
from hrrstream.model._structs import Record

# Deaths this close together cannot be put in order, as each is noticed a little late.
_TOGETHER_NS = 10**9
_FROM_OUTSIDE = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE, signal.SIGQUIT}
_TRAPS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE}
_PEER_IS_GONE = re.compile(
    r"connection closed by peer|connection was likely closed|gloo/transport|ncclRemoteError"
    r"|wait timeout after|remote process exited|communicator was aborted|watchdog caught"
    r"|\bDist(Backend|Network|Store)Error",
    re.IGNORECASE,
)
# A client of a database or a file server fails with these too.
_SOMEONE_IS_GONE = re.compile(r"connection reset|broken pipe|timed out waiting", re.IGNORECASE)
_CHILD_IS_GONE = re.compile(
    r"Process(Raised|Exited)Exception|ChildFailedError|BrokenProcessPool|DataLoader worker \(pid"
)


class Death(NamedTuple):
    subject: Subject
    ts: int
    crash: Record | None

    @property
    def cause(self) -> object:
        """What deaths of one cause have in common."""
        process = self.subject.process
        if self.crash:
            return self.crash.name, field(self.crash, "site", str)
        return process.signal, process.exit_code, process.oom_killed

    @property
    def was_asked_for(self) -> bool:
        """Whether somebody told it to end: a launcher, a scheduler or the user."""
        process = self.subject.process
        if self.crash:
            return self.crash.name in ("KeyboardInterrupt", "SignalException")
        return process.signal in _FROM_OUTSIDE or (process.exit_code or 0) - 128 in _FROM_OUTSIDE

    @property
    def was_killed(self) -> bool:
        process = self.subject.process
        return process.signal == signal.SIGKILL and not (process.oom_killed or self.crash)

    @property
    def was_running(self) -> bool:
        """Whether its own work ended it, so that a stack from when it stood still is outdated."""
        process = self.subject.process
        return process.signal in _TRAPS or process.oom_killed

    @property
    def lost_a_peer(self) -> bool:
        subject = self.subject
        was_communicating = any(map(is_collective, [*failed_collectives(subject), *subject.open]))
        if not self.crash:
            # Libraries abort, or raise, when a peer goes away in the middle of an operation.
            return was_communicating and subject.process.signal in (None, signal.SIGABRT)
        text = f"{self.crash.name}: {field(self.crash, 'message', str)}"
        if _CHILD_IS_GONE.search(text):
            return any(child.has_failed for child in subject.children)
        may_be_a_peer = was_communicating or not subject.digest.channels
        return bool(_PEER_IS_GONE.search(text) or (may_be_a_peer and _SOMEONE_IS_GONE.search(text)))


def deaths_of(job: Job) -> list[Death]:
    """The failures that matter to the job, earliest first."""
    found = (death for x in job.subjects if (death := _death_of(x)) and _matters(job, x))
    return sorted(found, key=lambda death: death.ts)


def outlived_faults(job: Job) -> list[Death]:
    """Children that a fault or the OOM killer ended while their parent went on, earliest first."""
    found = []
    for subject in job.subjects:
        parent, process, ts = subject.parent, subject.process, subject.state.as_of_ts
        # A worker that aborts while the whole job shuts down has cost nothing.
        went_on = parent and (parent.is_running or parent.state.as_of_ts - ts > _TOGETHER_NS)
        if went_on and (process.signal in (*_TRAPS, signal.SIGABRT) or process.oom_killed):
            found.append(Death(subject, ts, None))
    return sorted(found, key=lambda death: death.ts)


def was_told_to_end(job: Job, ts: int) -> bool:
    """Whether a launcher had been told to end by `ts`.

    Its ranks may catch the signal that it passes on, and then show no sign of it.
    """
    deaths = filter(None, map(_death_of, job.launchers))
    return any(death.was_asked_for and death.ts <= ts + _TOGETHER_NS for death in deaths)


def _death_of(subject: Subject) -> Death | None:
    if crashes := [x for x in subject.marks(CRASH) if field(x, "ends", str) != "thread"]:
        return Death(subject, crashes[0].ts, crashes[0])
    return Death(subject, subject.state.as_of_ts, None) if subject.has_failed else None


def _matters(job: Job, subject: Subject) -> bool:
    """A helper process may fail as a matter of course. It matters if its parent followed it."""
    if job.ranks.get(subject.rank or 0) is subject:
        return subject.process.exit_code != 0  # It may catch what a library reports, and go on.
    parent = subject.parent
    if parent is None or (subject.rank is not None and parent.rank is None):
        return True
    # Any exception gives the status 1, which a probe for a compiler or a tool may have given too.
    own_cause = any(x.name != "CalledProcessError" for x in parent.marks(CRASH))
    passed_on = parent.process.exit_code == subject.process.exit_code and not own_cause
    telling = subject.marks(CRASH) or subject.process.signal or passed_on
    followed = parent.has_failed and parent.state.as_of_ts - subject.state.as_of_ts < AFTERMATH_NS
    return bool(telling and followed)


def first_failures(deaths: list[Death]) -> list[Death]:
    """Returns the deaths that no other explains. They all have one cause, and there may be none."""
    own = [x for x in deaths if not (x.lost_a_peer or x.was_asked_for)]
    earlier = [x for x in deaths if x.was_asked_for]
    if earlier:  # A launcher's SIGKILL for those who ignored its SIGTERM is no news.
        own = [x for x in own if x.ts <= earlier[0].ts + (0 if x.was_killed else _TOGETHER_NS)]
    if not own:
        return []
    together = [x for x in own if x.ts <= own[0].ts + _TOGETHER_NS]
    # Some launchers answer a death with SIGKILL at once, and a shell passes on its child's status.
    first = min(together, key=lambda x: (x.was_killed, not (x.crash or x.subject.process.signal)))
    return [x for x in (own if first.crash else together) if x.cause == first.cause]
