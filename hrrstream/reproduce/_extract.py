"""Makes a reproducer: finds the work, records it, shrinks it and checks it."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from hrrstream.model._errors import Error
from hrrstream.model._text import counted, format_size
from hrrstream.reproduce._chunks import Chunks
from hrrstream.reproduce._format import (
    GRANULE,
    MANIFEST,
    Copy,
    Reproducer,
    Set,
    Write,
    write_manifest,
)
from hrrstream.reproduce._refusals import GRAPH_ADVICE, RefusedError, short
from hrrstream.reproduce._regions import as_allocations
from hrrstream.reproduce._rerun import Report
from hrrstream.reproduce._search import Fault, Search, Target
from hrrstream.reproduce._shrink import shrink
from hrrstream.reproduce._window import Window

_IMAGES = ".modules"
_MOST_DOUBTS = 3


class Extraction(msgspec.Struct, kw_only=True):
    command: list[str]
    output: Path
    target: Target
    timeout: float
    keeps_running: bool
    say: Callable[[str], None]

    def run(self) -> Report:
        """Returns the report of the run that checked the reproducer."""
        with _private_directory(self.output) as discard:
            chunks = Chunks(self.output)
            chunks.create()
            try:
                is_fault = self.target.mode == "fault"
                window = self._take_fault(chunks) if is_fault else self._take(chunks)
                for warning in window.warnings:
                    self.say(f"warning: {warning}")
                return self._check(window, chunks)
            except _UncheckedError:
                raise
            except Error:
                discard()
                raise

    def _search(self, target: Target, chunks: Chunks, *, is_last: bool = True) -> Search:
        def on_saved() -> None:
            self.say("the work is saved, and will be checked once the job has ended")

        images = self.output / _IMAGES
        images.mkdir(mode=0o700)
        search = Search(target, chunks, images, self.timeout)
        try:
            search.run(self.command, on_saved if self.keeps_running and is_last else None)
        finally:
            shutil.rmtree(images, ignore_errors=True)
        return search

    def _take(self, chunks: Chunks) -> Window:
        search = self._search(self.target, chunks)
        if not search.window:
            raise Error(search.why_nothing())
        if search.launch != self.target.launch:
            self.say(
                f"match {self.target.launch:,} had no GPU work, so this is match {search.launch:,}"
            )
        if search.status:
            self.say(f"the command ended with status {search.status}")
        return search.window

    def _take_fault(self, chunks: Chunks) -> Window:
        """Runs the job twice: to find the faulting launch, and then to save memory before it."""
        first = self._search(self.target, chunks, is_last=False)
        if not (fault := first.fault):
            raise Error(first.why_nothing())
        if not fault.symbol:
            raise RefusedError(f"it fails with {fault.error} inside a CUDA graph", GRAPH_ADVICE)
        self.say(f"{_describe(fault)}; running the command again, to save the state before it")
        target = Target("fault", fault.symbol, fault.launch, fault.rank, fault.device)
        second = self._search(target, chunks)
        if second.window and second.window.reproducer.fault:
            return second.window
        if second.fault:
            instead = f"first, {_describe(second.fault)}"
        elif second.window:
            instead = "that launch did not fail"
        else:
            instead = f"the command ended with status {second.status} before that launch"
        raise Error(
            f"the fault did not repeat: {instead}; fix the job's seeds and the order of its data"
        )

    def _check(self, window: Window, chunks: Chunks) -> Report:
        whole, allocations = window.reproducer, as_allocations(window.regions_seen)
        self.say(f"saved {_contents(whole)}; checking it")
        try:
            reproducer, report = shrink(whole, allocations, chunks, self.timeout)
        except Error as error:
            problem = f"{self.output} is saved, but could not be checked: {error}"
            raise _UncheckedError(problem) from None
        doubts = list(dict.fromkeys(window.doubts))[:_MOST_DOUBTS]
        fails_alone = whole.ending == "finished" and report.ending != "finished"
        if fails_alone or (report.verdict == "differs-from-recording" and doubts):
            causes = doubts or ["it may reach memory that is not saved, through a stored pointer"]
            raise RefusedError("; ".join([*causes, f"a rerun {report.summary}"]))
        if whole.ending != "finished":
            for doubt in doubts:
                self.say(f"warning: {doubt}")
        write_manifest(self.output, reproducer)
        chunks.keep_only(reproducer.chunks())
        held, kept = (format_size(len(x.granules()) * GRANULE) for x in (whole, reproducer))
        self.say(
            f"{self.output} keeps {kept} of the job's {held} of GPU memory, "
            f"and takes {format_size(chunks.size())} on disk"
        )
        return report


class _UncheckedError(Error):
    """The recording is whole, and is kept: it may well run once the GPU has room."""


def _describe(fault: Fault) -> str:
    where = "" if fault.rank is None else f" in rank {fault.rank}"
    who = f"launch {fault.launch:,} of {short(fault.kernel)}" if fault.symbol else "a graph"
    return f"{who} failed with {fault.error}{where}"


def _contents(reproducer: Reproducer) -> str:
    launches = reproducer.launches()
    transfers = sum(isinstance(step, Copy | Set | Write) for step in reproducer.steps)
    if len(launches) == 1 and not transfers:
        return f"a launch of {short(reproducer.kernels[launches[0].kernel].name)}"
    others = counted(transfers, "copy or set", "copies and sets")
    return f"{counted(len(launches), 'launch', 'launches')} and {others}"


@contextlib.contextmanager
def _private_directory(path: Path) -> Iterator[Callable[[], None]]:
    """Makes the output directory, and clears it at the end unless it then has a manifest.

    The function that it yields removes the manifest, and so discards the reproducer.
    """
    existed = path.exists()
    if existed and (not path.is_dir() or any(path.iterdir())):
        raise Error(f"{path} exists, and is not an empty directory; choose another with -o")
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    try:
        yield lambda: (path / MANIFEST).unlink(missing_ok=True)
    finally:
        if not (path / MANIFEST).exists():
            shutil.rmtree(path / "chunks", ignore_errors=True)
            with contextlib.suppress(OSError):
                (path / f".{MANIFEST}").unlink(missing_ok=True)
                if not existed:
                    path.rmdir()
