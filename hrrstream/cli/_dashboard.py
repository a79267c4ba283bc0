"""One screen of `top`."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import msgspec
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from hrrstream.analysis._caveats import losses, process_label
from hrrstream.analysis._rates import Rate
from hrrstream.analysis._status import Status, describe_fields, fate
from hrrstream.cli._lines import format_number
from hrrstream.live._states import ProcessState
from hrrstream.model._categories import GPU_HEALTH, OBSERVED, PROCESS
from hrrstream.model._structs import Record
from hrrstream.model._text import format_duration, format_size, printable

ORDERS: dict[str, Callable[[Rate], object]] = {
    "time": lambda rate: (-rate.stats.total, -rate.stats.count, rate.name),
    "rate": lambda rate: (-rate.stats.count, rate.name),
    "p99": lambda rate: (-(rate.stats.quantile(0.99) or 0), rate.name),
    "name": lambda rate: (rate.name, rate.category),
}
_NARROW = 78
_Rows = list[Sequence[str]]


class Screen(msgspec.Struct, kw_only=True):
    title: str
    rates: list[Rate]
    seconds: float
    status: Status
    warnings: list[str]


def render(screen: Screen, order: str, width: int, height: int, keys: str = "") -> RenderableType:
    """Fits `height` lines, giving the names whatever the other tables do not need."""
    states = screen.status.states
    alarms = [*losses([state.process for state in states]), *screen.warnings]
    top = [
        _line(screen.title, "bold"),
        _line(_totals(screen)),
        *(_line(headline, "yellow") for headline in _worth_a_line(screen.status)),
        *(_line(alarm, "red") for alarm in alarms[-3:]),
    ]
    counters, spans = _counters(states), sum(len(state.open) for state in states)
    room = height - len(top) - bool(keys) - 2 * (1 + bool(counters) + bool(spans))
    share = max(room // 4, (room - len(screen.rates)) // 2, 1)
    most_counters, most_spans = min(len(counters), share), min(spans, share)
    most_names = max(room - most_counters - most_spans, 1)
    rates = sorted(screen.rates, key=ORDERS[order])  # type: ignore[arg-type]
    tables = [_names(rates, most_names, narrow=width < _NARROW)]
    if counters:
        heading = _heading("counter", most_counters, len(counters))
        numbers = ["latest", "lowest", "highest", "processes"]
        tables.append(_table([heading], numbers, counters[:most_counters]))
    if spans:
        heading = _heading("oldest open span", most_spans, spans)
        tables.append(_table([heading, "process"], ["age"], _oldest(states, most_spans)))
    parts: list[RenderableType] = [*top, *(part for table in tables for part in ("", table))]
    if keys:
        used = len(top) + sum(2 + table.row_count for table in tables)
        parts += [*[""] * (height - used - 1), _line(keys, "dim")]
    return Group(*parts)


def _line(text: str, style: str = "") -> Text:
    # As Text, so that brackets in users' names are not taken for markup.
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def _worth_a_line(status: Status) -> list[str]:
    return status.headlines[:2] if status.odd else []


def _has_finished(state: ProcessState) -> bool:
    """A program that has run another with `exec` is complete, and has no exit status."""
    return state.process.exit_code == 0 or fate(state) == "ended"


def _totals(screen: Screen) -> str:
    states = screen.status.states
    kinds = Counter("finished" if _has_finished(s) else s.state for s in states)
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    running = [state for state in states if state.state != "dead"]
    readings = (counter for state in running for counter in state.counters)
    cpu = [c.value or 0 for c in readings if (c.category, c.name) == (PROCESS, "cpu_percent")]
    memory = sum(state.rss_bytes or 0 for state in running)
    rate = _compact(sum(rate.per_second for rate in screen.rates))
    parts = [
        f"processes: {counts or 0}",
        f"{rate} events/s over {format_duration(screen.seconds * 1e9)}",
        f"cpu {sum(cpu):.0f}%" if cpu else "",
        f"memory {format_size(memory)}" if memory else "",
        f"lost {sum(state.process.lost for state in states):,}",
    ]
    return "   ".join(filter(None, parts))


def _heading(name: str, shown: int, total: int) -> str:
    return name if shown >= total else f"{name} ({shown} of {total:,})"


def _table(texts: list[str], numbers: list[str], rows: _Rows) -> Table:
    table = Table(box=None, expand=True, pad_edge=False, header_style="reverse", padding=(0, 1))
    table.add_column(texts[0], no_wrap=True, ratio=1)
    for heading in texts[1:]:
        table.add_column(heading, no_wrap=True, max_width=24, style="cyan")
    for heading in numbers:
        table.add_column(heading, no_wrap=True, justify="right", min_width=6)
    for row in rows:
        table.add_row(*map(_line, row))
    return table


def _names(rates: list[Rate], most: int, narrow: bool) -> Table:
    heading, rows = _heading("name", most, len(rates)), map(_rate_row, rates[:most])
    if narrow:
        return _table([heading], ["rate/s", "p50", "p99"], [(r[0], r[2], *r[4:6]) for r in rows])
    numbers = ["rate/s", "count", "p50", "p99", "max", "time"]
    return _table([heading, "category"], numbers, list(rows))


def _rate_row(rate: Rate) -> list[str]:
    stats = rate.stats
    times = stats.quantile(0.5), stats.quantile(0.99), stats.max, stats.total
    return [
        rate.name,
        rate.category,
        _compact(rate.per_second),
        _compact(stats.count),
        *(format_duration(time or 0) if stats.timed else "" for time in times),
    ]


def _compact(number: float) -> str:
    for least, unit, suffix in (1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k"):
        if number >= least:
            return f"{number / unit:.1f}{suffix}"
    return f"{number:.0f}" if number >= 100 else f"{round(number, 2):.3g}"


def _is_listed(counter: Record) -> bool:
    """The program's own counters, and a few of each GPU's many."""
    if counter.category == GPU_HEALTH:
        is_health = "uuid" in (counter.args or {})
        return not is_health or counter.name in ("busy_percent", "memory_used_bytes")
    return counter.category not in OBSERVED


def _counters(states: list[ProcessState]) -> _Rows:
    by_key: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for state in states:
        for counter in state.counters:
            if _is_listed(counter):
                by_key[counter.name, counter.category, counter.track or ""].append(counter)
    rows: _Rows = []
    categories = Counter((name, track) for name, _, track in by_key)
    for (name, category, track), readings in sorted(by_key.items()):
        label = (
            name + f" ({category})" * (categories[name, track] > 1) + f" on {track}" * bool(track)
        )
        values = [reading.value or 0.0 for reading in readings]
        newest = max(readings, key=lambda reading: reading.ts).value or 0.0
        rows.append([label, *map(format_number, (newest, min(values), max(values), len(values)))])
    return rows


def _oldest(states: list[ProcessState], most: int) -> _Rows:
    spans = ((state.as_of_ts - span.ts, span, state) for state in states for span in state.open)
    return [
        [
            f"{span.name}  {describe_fields(span)}",
            process_label(state.process),
            format_duration(age),
        ]
        for age, span, state in heapq.nlargest(most, spans, key=lambda entry: entry[0])
    ]
