"""One run of the job, in which a process is to reach the wanted work or a fault."""

import contextlib
import difflib
import fnmatch
import os
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

import msgspec

from hrrstream.collector.processes._launchers import job_identity
from hrrstream.model._errors import Error
from hrrstream.model._text import counted, listed
from hrrstream.reproduce._agent import Agent, DriverError, FaultError, GoneError, Message
from hrrstream.reproduce._chunks import Chunks
from hrrstream.reproduce._format import Check, Launch, Load
from hrrstream.reproduce._job import Mode, recorded_job
from hrrstream.reproduce._refusals import GRAPH_ADVICE, short
from hrrstream.reproduce._window import Window

# These are the answers that `resume` gives the recorder. After _FINISHED it ignores its process.
_NO, _YES, _FINISHED = range(3)
_MOST_NAMES = 10_000
_LAST_WRITE_SECONDS = 10


class Target(msgspec.Struct, frozen=True):
    mode: Mode
    pattern: str | None
    """A glob of kernels or spans. For a fault it is the kernel's symbol, once that is known."""
    launch: int = 1
    rank: int | None = None
    device: int | None = None
    """This tells apart the processes of a job whose launcher gives them no ranks."""

    def matches(self, name: str) -> bool:
        return name == self.pattern or fnmatch.fnmatchcase(name, self.pattern or "")


class Fault(msgspec.Struct, frozen=True):
    error: str
    symbol: str
    """The kernel's symbol, which is empty if the fault was in a CUDA graph."""
    kernel: str
    launch: int
    rank: int | None
    device: int


class _Process:
    rank: int | None = None
    matches = 0
    has_textures = False


class Search:
    def __init__(self, target: Target, chunks: Chunks, images: Path, timeout: float) -> None:
        self.window: Window | None = None
        self.fault: Fault | None = None
        self.launch = 0
        """The number of the matching launch or span that the window holds."""
        self.status: int | None = None
        """The job's exit status, if it ended by itself."""
        self._target, self._chunks, self._images, self._timeout = target, chunks, images, timeout
        self._claim = threading.Lock()
        self._is_done, self._may_go_on = threading.Event(), threading.Event()
        self._error: BaseException | None = None
        self._names: set[str] = set()
        self._processes: list[_Process] = []
        self._uses_cuda = self._has_graphs = False

    def run(self, command: list[str], on_saved: Callable[[], None] | None = None) -> None:
        """With `on_saved`, the job runs on to its end. Otherwise it is stopped."""
        with contextlib.ExitStack() as stack:
            # Warnings of the span sources are held back, since they matter only if the span is not
            # found.
            held = stack.enter_context(warnings.catch_warnings(record=True))
            stack.callback(self._end)
            job = stack.enter_context(
                recorded_job(command, self._target.mode, self._images, self._direct_agent)
            )
            while not self._is_done.wait(0.02):
                # A process that has the claim may outlive the command, and ends the search itself.
                if job.status() is not None and self._claim.acquire(blocking=False):
                    self._is_done.set()
            is_hung = self.window and self.window.reproducer.ending == "unfinished"
            if on_saved and not (is_hung and not self._error):
                self._may_go_on.set()
                if self.window and not self._error:
                    on_saved()
                job.wait()
            self.status = job.status()
        if self._error:
            raise self._error
        for warning in [] if self.window else held:
            warnings.warn(warning.message, stacklevel=1)

    def why_nothing(self) -> str:
        target, ended = self._target, f"the command ended with status {self.status}"
        if not self._uses_cuda:
            return f"{ended} without using an NVIDIA GPU; `hrrstream doctor` checks for one"
        if target.mode == "fault":
            whose = "" if target.rank is None else f" of rank {target.rank}"
            return (
                f"{ended}, and no kernel{whose} faulted. Kernels run one at a time here, so a "
                "race between streams does not show; try `compute-sanitizer`"
            )
        ranks = {x.rank for x in self._processes if x.matches >= target.launch}
        if ranks and target.rank is not None and target.rank not in ranks:
            known = sorted(rank for rank in ranks if rank is not None)
            others = f"ranks {listed(known, 8)} did" if known else "no launcher set one; omit it"
            return f"no process with --rank {target.rank} came to that work: {others}"
        what = "span" if target.mode == "range" else "launch"
        if (most := max(x.matches for x in self._processes)) >= target.launch:
            return f"no span from number {target.launch:,} on had GPU work; choose another"
        if most:
            return (
                f"{ended} after {counted(most, f'matching {what}')}; choose a lower --launch"
                + f". Kernels inside CUDA graphs do not count: {GRAPH_ADVICE}" * self._has_graphs
            )
        nothing = f"{ended}, and no {'span' if what == 'span' else 'kernel'} matched"
        if self._has_graphs and what == "launch":
            return f"{nothing} {target.pattern!r} outside its CUDA graphs; {GRAPH_ADVICE}"
        core = (target.pattern or "").strip("*").lower()
        near = sorted(x for x in self._names if core in x.lower())
        near = near or difflib.get_close_matches(core, self._names, 3, cutoff=0)
        hint = f"the nearest are {listed([repr(short(x)) for x in near], 3)}, and " * bool(near)
        trace = "torch,step" if what == "span" else "cuda"
        return (
            f"{nothing} {target.pattern!r}; {hint}`summary` lists the names after "
            f"`capture --trace {trace}`"
        )

    def _end(self) -> None:
        """After an interrupt, a window may still be writing what it has."""
        self._may_go_on.set()
        if not self._claim.acquire(blocking=False):
            self._is_done.wait(_LAST_WRITE_SECONDS)

    def _direct_agent(self, agent: Agent) -> None:
        process = _Process()
        self._processes.append(process)
        with contextlib.suppress(GoneError):
            while True:
                agent.send("resume", self._answer(agent, process, agent.receive()))

    def _answer(self, agent: Agent, process: _Process, event: Message) -> int:
        if self._claim.locked():
            return _FINISHED
        target = self._target
        match event.verb:
            case "started":
                self._uses_cuda = True
                if event.text:
                    return self._conclude(lambda: _fail(event.text))
            case "graphs":
                self._has_graphs = True
            case "textures":
                process.has_textures = True
            case "environment":
                entries = (x.partition("=") for x in os.fsdecode(event.payload).split("\0"))
                process.rank = job_identity({name: value for name, _, value in entries}).rank
            case "kernel" if target.mode == "fault":
                return event.text.partition("\0")[0] == target.pattern
            case "kernel" if target.mode == "kernel":
                return any(map(self._is_wanted, reversed(event.text.split("\0"))))
            case "span":
                return self._is_wanted(event.text)
            case "reached" | "entered":
                process.matches += 1
                return process.matches >= target.launch
            case "open" if target.rank not in (None, process.rank):
                return _FINISHED
            case "open" if target.device not in (None, event.numbers[1]):
                return _FINISHED
            case "fault" if len({target.rank, process.rank} - {None}) > 1:
                return _FINISHED
            case "open":
                return self._conclude(lambda: self._record(agent, process, event))
            case "fault":
                symbol, kernel, error = event.text.split("\0")
                launch, device = event.numbers
                fault = Fault(error, symbol, kernel, launch, process.rank, device)
                return self._conclude(lambda: setattr(self, "fault", fault))
        return _NO

    def _is_wanted(self, name: str) -> bool:
        if len(self._names) < _MOST_NAMES and not name.startswith("_Z"):
            self._names.add(name)
        return self._target.matches(name)

    def _conclude(self, work: Callable[[], None]) -> int:
        """The first process to come here ends the search, and is held until the job may go on."""
        if self._claim.acquire(blocking=False):
            try:
                work()
            except BaseException as error:
                self._error = error
            self._is_done.set()
            self._may_go_on.wait()
        return _FINISHED

    def _record(self, agent: Agent, process: _Process, opening: Message) -> None:
        self.launch = process.matches
        agent.set_timeout(self._timeout)
        try:
            window = Window(agent, opening, self._chunks, self._images)
            self._follow(agent, process, window)
        except TimeoutError:
            raise Error(
                f"the GPU was still busy with other work after {self._timeout:g} s; "
                "raise --timeout, or choose the kernel that hangs"
            ) from None
        except OSError as error:
            raise Error(
                f"cannot write to {self._chunks.reproducer}: {error.strerror}; until it is shrunk, "
                "a reproducer needs room for all of the job's GPU memory"
            ) from None
        except GoneError:
            raise Error("the process ended before the work did; choose earlier work") from None
        except DriverError as error:
            raise Error(
                f"the job's GPU could not be read: {error}; it takes 2 MiB of free GPU memory, "
                "and a driver for CUDA 12.4 or later"
            ) from None
        if process.has_textures:
            window.doubts.insert(0, "the job uses textures or surfaces, which are not saved")
        if all(isinstance(step, Load | Check) for step in window.reproducer.steps):
            why = "".join(f" ({warning})" for warning in window.warnings[:1])
            raise Error(f"match {self.launch:,} does no GPU work{why}; choose another --launch")
        window.write()
        self.window = window

    def _follow(self, agent: Agent, process: _Process, window: Window) -> None:
        is_range, reproducer = self._target.mode == "range", window.reproducer
        is_running = False
        try:
            while True:
                agent.send("resume", _NO)
                # Only a launch can time out. Between launches the job may take as long as it likes.
                agent.set_timeout(self._timeout if is_running else None)
                event = agent.receive()
                agent.set_timeout(self._timeout)
                window.take(event)
                # Other threads may ask about new names at any time.
                is_running = event.verb == "launch" or (is_running and event.verb != "launched")
                process.has_textures |= event.verb == "textures"
                if event.verb == "launch" and not is_range:
                    window.write()
                elif event.verb == ("left" if is_range else "launched"):
                    return window.finish()
        except (FaultError, TimeoutError, GoneError) as error:
            if not is_running or not isinstance(reproducer.steps[-1], Launch):
                raise
            if isinstance(error, FaultError):
                reproducer.ending, reproducer.fault = "fault", str(error)


def _fail(problem: str) -> None:
    raise Error(problem)
