"""The rows of the `events` and `processes` tables."""

from typing import Any, Literal

import msgspec

from hrrstream.model._text import valid_text

KnownKind = Literal["span", "mark", "counter", "link", "retire", "loss"]


class Record(msgspec.Struct, gc=False):
    """One row of the events table, with `args` as a dict."""

    ts: int
    dur: int | None
    kind: str
    category: str
    name: str
    process: int
    seq: int
    pid: int
    tid: int
    rank: int | None
    track: str | None
    id: int | None
    parent: int | None
    parent_process: int | None
    external: str | None
    value: float | None
    args: dict[str, Any] | None


class Process(msgspec.Struct, frozen=True, kw_only=True):
    """One row of the processes table."""

    process: int
    host: str
    pid: int
    parent_pid: int | None = None
    rank: int | None = None
    world_size: int | None = None
    job: str | None = None
    step: str | None = None
    attempt: int | None = None
    command: list[str] = []
    threads: dict[int, str] = {}
    start_ts: int | None = None
    end_ts: int | None = None
    exit_code: int | None = None
    signal: int | None = None
    complete: bool = False
    events: int = 0
    lost: int = 0
    oom_killed: bool = False
    """True only on evidence, such as the cgroup's count of OOM kills rising as it died."""
    role: str | None = None
    """`rank`, `launcher`, `data-loader` or `worker`. Workers share the `rank` of their parent."""
    peak_rss_bytes: int | None = None
    versions: dict[str, str] = {}
    """Known versions of `python`, `torch`, `cuda`, `nccl` and `driver`, and the `gpu` model."""


def check_counts(*counts: int) -> None:
    """Raises ValueError for counts from a file that could overflow a 64-bit column's sum."""
    if counts and not 0 <= min(counts) <= max(counts) < 2**56:
        raise ValueError("a count is out of range")


def check_numbers(process: Process) -> None:
    """Raises ValueError unless a row from a file or a peer fits the processes table."""
    p = process
    numbers = (p.process, p.pid, p.parent_pid, p.rank, p.world_size, p.attempt, *p.threads)
    amounts = (p.events, p.lost, p.peak_rss_bytes)
    for number in (*numbers, *amounts, p.start_ts, p.end_ts, p.exit_code, p.signal):
        if number and not -(2**63) <= number < 2**63:
            raise ValueError("its process has a number that is out of range")


def with_valid_text(process: Process) -> Process:
    """`process` as UTF-8 can hold it, though its command or names came from `os.fsdecode`."""
    return msgspec.structs.replace(
        process,
        host=valid_text(process.host),
        job=process.job and valid_text(process.job),
        step=process.step and valid_text(process.step),
        command=[valid_text(word) for word in process.command],
        threads={tid: valid_text(name) for tid, name in process.threads.items()},
        role=process.role and valid_text(process.role),
        versions={valid_text(name): valid_text(x) for name, x in process.versions.items()},
    )
