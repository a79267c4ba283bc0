"""`mismatch`: the first collective in which the members differ in operation, size or type."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hrrstream.analysis._caveats import name_ranks
from hrrstream.diagnosis._digest import Channel, Variant
from hrrstream.diagnosis._job import Job, culprits
from hrrstream.diagnosis._words import at_step, name_members, name_site
from hrrstream.model._finding import Finding
from hrrstream.model._text import listed, plural

_MOST_SIDES_NAMED = 4
_MOST_NUMBERS_COMPARED = 256

_Members = dict[int, Channel]
_Side = tuple[Variant, list[int]]


class _Mismatch(NamedTuple):
    ts: int
    number: int
    members: _Members
    sides: list[_Side]
    """Each variant of the operation with the ranks that issued it, the largest group first."""


def detect(job: Job) -> Iterator[Finding]:
    groups: dict[tuple[str, str], _Members] = defaultdict(dict)
    for rank, subject in job.ranks.items():
        for channel in subject.digest.channels:
            if not channel.direction:
                groups[channel.group, channel.members][rank] = channel
    # One mismatch puts the ranks out of step, so all later ones follow from it.
    if found := [x for members in groups.values() if (x := _first_in(members))]:
        yield _describe(job, min(found, key=lambda mismatch: mismatch.ts))


def _first_in(members: _Members) -> _Mismatch | None:
    furthest = max(members.values(), key=lambda channel: channel.last_issued)
    numbers = {number for x in members.values() for number in _differences(furthest, x)}
    for number in sorted(numbers)[:_MOST_NUMBERS_COMPARED]:
        if len(sides := _sides(members, number)) > 1:
            ts = min(members[rank].start(number) for _, ranks in sides for rank in ranks)
            return _Mismatch(ts, number, members, sides)
    return None


def _differences(ours: Channel, theirs: Channel) -> Iterator[int]:
    first = max(ours.first_number, theirs.first_number)
    a, b = (x.signatures[first - x.first_number :] for x in (ours, theirs))
    length = min(len(a), len(b))
    if a[:length].tobytes() != b[:length].tobytes():
        pairs = enumerate(zip(a, b, strict=False), first)
        yield from (number for number, (x, y) in pairs if x != y and x and y)


def _sides(members: _Members, number: int) -> list[_Side]:
    """Groups the members by what they issued, ignoring sizes and types that need not agree."""
    variants = {rank: found for rank, x in members.items() if (found := x.variant(number))}
    sized = all(x.bytes is not None and not x.uneven for x in variants.values())
    typed = all(x.dtype for x in variants.values())
    sides: dict[object, _Side] = {}
    for rank, x in variants.items():
        sides.setdefault((x.name, sized and x.bytes, typed and x.dtype), (x, []))[1].append(rank)
    return sorted(sides.values(), key=lambda side: -len(side[1]))


def _has_precedent(channel: Channel, number: int) -> bool:
    """Whether the rank has issued this operation and its predecessor in this order before."""
    at, signatures = number - channel.first_number, channel.signatures
    pair = signatures[max(at - 1, 0) : at + 1].tolist()
    return at > 0 and any(signatures[x : x + 2].tolist() == pair for x in range(at - 1))


def _ranks_to_blame(mismatch: _Mismatch) -> list[int]:
    """Returns the ranks to blame: the minority, unless history shows that the majority changed."""
    sides = [ranks for _, ranks in mismatch.sides]
    usual = [x for x in sides if _has_precedent(mismatch.members[x[0]], mismatch.number)]
    largest = [x for x in sides if len(x) == len(sides[0])]
    right = [x for x in largest if x in usual] if usual else largest
    if len(right) != 1:
        return []
    return sorted(rank for side in sides if side is not right[0] for rank in side)


def _named(variant: Variant) -> str:
    size = f" of {variant.bytes:,} bytes" if variant.bytes else ""
    return f"{variant.name}{size}" + (f" ({variant.dtype})" if variant.dtype else "")


def _describe(job: Job, mismatch: _Mismatch) -> Finding:
    ranks, number = _ranks_to_blame(mismatch), mismatch.number
    sides = sorted(mismatch.sides, key=lambda side: side[1][0] not in ranks)
    example_rank = sides[0][1][0]
    channel = mismatch.members[example_rank]
    step = job.ranks[example_rank].step_at(channel.start(number))
    calls = [f"{name_ranks(x)} called {_named(variant)}" for variant, x in sides]
    evidence = [
        f"{call} at {name_site(variant.site)}" if variant.site else call
        for call, (variant, _) in zip(calls[:_MOST_SIDES_NAMED], sides, strict=False)
    ]
    if ranks and not _has_precedent(channel, number) and number > channel.first_number + 1:
        evidence.append(f"rank {example_rank} had never made that call at this point before")
    # Some libraries let a mismatch pass, and the job then computes with wrong data.
    went_on = all(x.last_completed > number for x in mismatch.members.values())
    harmed = any(x.has_failed for x in job.ranks.values()) or not went_on
    return Finding(
        kind="mismatch",
        severity="error" if harmed else "warning",
        **culprits(job.ranks[rank] for rank in ranks),
        waiting=sorted(mismatch.members.keys() - set(ranks)),
        step=step,
        ts=mismatch.ts,
        summary=f"in collective #{number:,} of {name_members(channel.members)}{at_step(step)}, "
        + (" but ".join(calls) if len(calls) == 2 else listed(calls, _MOST_SIDES_NAMED)),
        evidence=evidence,
        advice=f"find why {name_ranks(ranks)} {plural(len(ranks), 'takes', 'take')} another branch "
        "or shape there; no host is at fault"
        if ranks
        else "neither side is shown to be the wrong one: compare the call sites",
    )
