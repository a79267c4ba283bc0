"""Words for processes: their names, the events they lost and the ranks that are missing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from hrrstream.model._roles import title
from hrrstream.model._structs import Process
from hrrstream.model._text import counted, listed, plural

_MOST_RUNS_NAMED = 12


def losses(processes: Sequence[Process], unattributed: int = 0) -> list[str]:
    """`unattributed` counts lost rows that no process in the capture accounts for."""
    lossy = [process for process in processes if process.lost]
    if not (lost := unattributed + sum(process.lost for process in lossy)):
        return []
    emitted = lost + sum(process.events for process in processes)
    where = process_label(lossy[0]) if len(lossy) == 1 else f"{len(lossy):,} processes"
    where = "" if unattributed else f" in {where}"
    return [f"{lost:,} of {emitted:,} events were lost{where}, so counts and totals are too low"]


def sampling(bursts: Iterable[int]) -> list[str]:
    """`bursts` has, for each GPU, the number of bursts in which it did work."""
    if not (most := max(bursts, default=0)):
        return []
    return [
        f"GPU work was sampled, in {counted(most, 'burst')}: its counts and totals cover only "
        "that time, and the time between bursts is neither idle nor lost"
    ]


def missing_ranks(processes: Sequence[Process]) -> list[str]:
    """One sentence for each launch whose world size promises ranks that are not there."""
    launches: dict[tuple[str | None, str | None, int | None, int], set[int]] = defaultdict(set)
    for process in processes:
        if process.rank is not None and process.world_size:
            launch = process.job, process.step, process.attempt, process.world_size
            launches[launch].add(process.rank)
    sentences = []
    for (job, step, attempt, world_size), present in launches.items():
        # By gaps, since the world size comes from the job's environment and may be anything.
        fence = [-1, *sorted(rank for rank in present if 0 <= rank < world_size), world_size]
        gaps = [(a + 1, b - 1) for a, b in pairwise(fence) if b - a > 1]
        if not gaps:
            continue
        parts = {"job": job, "step": step, "attempt": attempt} if len(launches) > 1 else {}
        which = ", ".join(f"{key} {value}" for key, value in parts.items() if value is not None)
        verb = plural(world_size - (len(fence) - 2), "is", "are")
        sentences.append(
            f"{_name_runs(gaps)} of {world_size} {verb} missing from the capture"
            + (f" ({which})" if which else "")
        )
    return sentences


def name_ranks(ranks: Iterable[int]) -> str:
    """`rank 2`, or `ranks 0, 1, 4-9`."""
    runs: list[tuple[int, int]] = []
    for rank in sorted(set(ranks)):
        if runs and runs[-1][1] == rank - 1:
            runs[-1] = runs[-1][0], rank
        else:
            runs.append((rank, rank))
    return _name_runs(runs)


def _name_runs(runs: Sequence[tuple[int, int]]) -> str:
    words = [
        str(first) if first == last else f"{first}{', ' if last == first + 1 else '-'}{last}"
        for first, last in runs[:_MOST_RUNS_NAMED]
    ]
    others = sum(last - first + 1 for first, last in runs[_MOST_RUNS_NAMED:])
    noun = plural(sum(last - first + 1 for first, last in runs), "rank")
    return f"{noun} {listed(words, _MOST_RUNS_NAMED, len(words) + others)}"


def process_label(process: Process) -> str:
    pid = f"pid {process.pid}"
    return f"{who} ({pid})" if (who := title(process)) else pid


def short_command(process: Process, most: int = 100) -> str:
    """Without the directories of the program, or of an interpreter's script."""
    words = list(process.command)
    for index, word in enumerate(words[:2]):
        if index == 0 or (words[0].startswith("python") and word.startswith("/")):
            words[index] = word.rpartition("/")[2]
    command = " ".join(words)
    return command if len(command) <= most else command[: most - 1] + "…"
