"""The phrases that findings share."""

import os
from collections.abc import Iterable

from hrrstream.analysis._causes import is_library
from hrrstream.analysis._caveats import name_ranks
from hrrstream.analysis._status import format_fields
from hrrstream.diagnosis._digest import Role, role_of
from hrrstream.diagnosis._job import parse_members
from hrrstream.diagnosis._subject import Subject, field
from hrrstream.live._causes import Frame
from hrrstream.model._structs import Record
from hrrstream.model._text import listed, plural

_MOST_FRAMES = 8


def who(subjects: Iterable[Subject]) -> str:
    subjects = list(subjects)
    if ranks := [subject.rank for subject in subjects if subject.rank is not None]:
        return name_ranks(ranks)
    pids = [subject.process.pid for subject in subjects]
    return f"{plural(len(pids), 'pid')} {listed(pids, 6)}"


def who_and_where(subject: Subject) -> str:
    return subject.location if subject.rank is None else f"{subject.label} ({subject.location})"


def identify(subject: Subject) -> str:
    if subject.rank is None:
        return f"{subject.label} is on {subject.process.host}"
    return f"{subject.label} is {subject.location}"


def at_step(step: int | None) -> str:
    return "" if step is None else f", at step {step:,}"


def name_members(members: str) -> str:
    runs = [
        f"{x.start}" if len(x) == 1 else f"{x.start}-{x.stop - 1}" for x in parse_members(members)
    ]
    return f"ranks {listed(runs, 8)}" if runs else "an unknown group"


def name_site(site: str) -> str:
    return os.path.basename(site)


def name_work(name: str) -> str:
    """PyTorch's own name for a wait for the next batch is long, and says little."""
    return "the DataLoader" if name.startswith("enumerate(DataLoader)") else name


def name_frame(frame: Frame) -> str:
    return f"{frame.function} ({os.path.basename(frame.file)}:{frame.line})"


def name_span(span: Record) -> str:
    if span.category == "python" and (file := field(span, "file", str)):
        return f"{span.name} ({os.path.basename(file)}:{field(span, 'line', int)})"
    return f"{span.name} ({format_fields(span.args, 4)})" if span.args else name_work(span.name)


def innermost_span(subject: Subject) -> Record | None:
    """Returns the main thread's innermost open span, or else that of any thread."""
    on_main = [x for x in subject.open if x.tid == subject.process.pid and not x.track]
    return next(reversed(on_main or subject.open), None)


def position(subject: Subject, *, by_stack: bool = True) -> str | None:
    """Where a process is: its innermost span, and the innermost frame of the user's own code."""
    span, frames = innermost_span(subject), subject.frames if by_stack else []
    own = (x for x in frames if not is_library(x))
    frame = next(own, frames[0] if frames else None)
    if frame is None:
        return name_span(span) if span else None
    if span is None or span.category == "python" or role_of(span.category, span.name) is Role.STEP:
        return name_frame(frame)
    return f"{name_frame(frame)}, within {name_work(span.name)}"


def whereabouts(subject: Subject, *, by_stack: bool = True) -> list[str]:
    """The evidence for `position`."""
    lines = []
    if names := [name_span(span) for span in subject.open if span.tid == subject.process.pid]:
        lines.append(f"{subject.label}'s open spans: {' > '.join(names[-_MOST_FRAMES:])}")
    if subject.frames:
        when = "" if by_stack else " when it last stood still"
        stack = name_stack(subject.frames)
        lines.append(f"{subject.label}'s stack{when}, innermost first: {stack}")
    return lines


def name_stack(frames: list[Frame]) -> str:
    """The user's own frames, and the library call in which they end."""
    own = [x for x in frames[1:] if not is_library(x)]
    shown = [frames[0], *own] if own else frames
    return listed(list(map(name_frame, shown)), _MOST_FRAMES)
