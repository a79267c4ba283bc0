"""The report's tables. Their first rows are in the page, and the script adds the rest on demand."""

from collections.abc import Container, Iterable, Sequence

from hrrstream.analysis._caveats import process_label
from hrrstream.analysis._selection import Selection
from hrrstream.analysis._status import fate, format_fields, place
from hrrstream.analysis._summary import Row, SummaryTables, format_cell, owner_label
from hrrstream.analysis.report._markup import more, note, section, text
from hrrstream.analysis.report._outcome import tone
from hrrstream.live._states import ProcessState
from hrrstream.model._categories import GPU_WORK, is_pause
from hrrstream.model._structs import Record
from hrrstream.model._text import format_duration

_FIRST_ROWS, _MOST_ROWS, _MOST_CHARACTERS = 10, 5000, 6 << 20
_DEEPEST_SHOWN = 8
# Names are cut at the same length as in the timeline, because Find searches it for them.
_LONGEST_NAME = 16 << 10
_SPAN_COLUMNS = ("total_ns", "self_ns", "calls", "mean_ns", "p50_ns", "p99_ns", "max_ns")
_GPU_COLUMNS = ("busy_ns", "wall_ns", "total_ns", "calls")
_USE_SUMMARY = "<code>hrrstream summary</code> has them"


class Tables:
    def __init__(self, drawn: Container[int]) -> None:
        self._drawn = drawn
        self.later_rows: list[str] = []
        """The HTML of each table's rows after the first, which the report holds compressed."""

    def processes(self, states: list[ProcessState], odd: Container[int]) -> str:
        ordered = sorted(
            states, key=lambda s: (s.process.process not in odd, not s.open, tone(s) == "good")
        )
        rows = (
            f"{self._process(process_label(x.process), x.process.process)}"
            f'<td>{text(x.process.host)}</td><td class="tone {tone(x)}">{text(fate(x))}</td>'
            f'<td class="stack">{_stack(x)}</td>'
            for x in ordered
        )
        heads = ["process", "host", "state", *["inside"] * any(map(place, states))]
        table = self._table(heads, (), rows, len(states), "<code>hrrstream status</code> has them")
        return section("processes", "Processes", table) if states else ""

    def times(self, summary: SummaryTables) -> str:
        on_gpu = [row for row in summary.spans if row["category"] in GPU_WORK]
        on_host = [row for row in summary.spans if row["category"] not in GPU_WORK]
        # A job that is held up spends most of its time in these, wherever the cause lies.
        pauses = [x for x in on_host if is_pause(x["category"], x["name"])]
        on_host = [x for x in on_host if not is_pause(x["category"], x["name"])]
        unfinished = note(
            f"Spans that have not ended ({summary.unfinished:,}) are not counted."
            * bool(summary.unfinished)
        )
        waiting = "Waiting for other ranks, and garbage collection"
        return (
            self._top("kernels", "Top kernels and copies", on_gpu)
            + self._top("spans", "Top spans", on_host, unfinished)
            + self._top("pauses", waiting, pauses, "" if on_host else unfinished)
            + self._gpus(summary.gpus)
        )

    def losses(self, selection: Selection, causes: dict[int, dict[str, float]]) -> str:
        lossy = sorted((p for p in selection.processes if p.lost), key=lambda p: -p.lost)
        rows = (
            f"{self._process(process_label(p), p.process)}<td>{text(p.host)}</td><td>"
            + text(", ".join(f"{why} ({n:,.0f})" for why, n in causes.get(p.process, {}).items()))
            + f"</td>{_number(p.lost, f'{p.lost:,}')}{_number(p.events, f'{p.events:,}')}"
            for p in lossy
        )
        heads = ("process", "host", "causes"), ("lost", "stored")
        remedy = "<code>hrrstream info</code> has them"
        body = self._table(*heads, rows, len(lossy), remedy) if lossy else ""
        if elsewhere := selection.capture.lost - sum(process.lost for process in lossy):
            body += f"<p>{elsewhere:,} events were lost by sinks or by processes not shown.</p>"
        return section("losses", "Losses", body or "<p>No event was lost.</p>")

    def _top(self, id: str, title: str, rows: list[Row], footer: str = "") -> str:
        if not rows:
            return ""
        whole = sum(row["total_ns"] for row in rows) or 1
        lines = (
            f'<td class="name"><button data-find>{text(row["name"], _LONGEST_NAME)}</button></td>'
            f'<td class="faint">{text(row["category"])}</td>'
            f"{_share(100 * row['total_ns'] / whole)}{_numbers(row, _SPAN_COLUMNS[:-1])}"
            + _number(row["max_ns"], f"<button data-longest>{format_cell(row, 'max_ns')}</button>")
            for row in rows
        )
        heads = ("name", "category"), ("share", *_SPAN_COLUMNS)
        return section(id, title, self._table(*heads, lines, len(rows), _USE_SUMMARY) + footer)

    def _gpus(self, gpus: list[Row]) -> str:
        if not gpus:
            return ""
        rows = (
            f"{self._process(owner_label(row), row['process'])}"
            f"<td>{text(format_cell(row, 'device'))}</td>"
            f"{_share(row['percent'])}{_numbers(row, _GPU_COLUMNS)}"
            for row in gpus
        )
        heads = ("process", "GPU"), ("share", *_GPU_COLUMNS)
        table = self._table(*heads, rows, len(gpus), _USE_SUMMARY)
        return section("gpus", "GPU busy time, with overlap removed", table)

    def _process(self, label: str, process: int) -> str:
        if process not in self._drawn:
            return f"<td>{text(label)}</td>"
        return f'<td><button data-process="{process}">{text(label)}</button></td>'

    def _table(
        self,
        texts: Sequence[str],
        numbers: Sequence[str],
        rows: Iterable[str],
        count: int,
        remedy: str,
    ) -> str:
        kept: list[str] = []
        characters = 0
        for row in rows:
            kept.append(f"<tr>{row}</tr>\n")
            characters += len(row)
            if len(kept) == _MOST_ROWS or characters > _MOST_CHARACTERS:
                break
        heads = [f"<th><button>{name}</button></th>" for name in texts] + [
            f'<th class="number"><button>{name.removesuffix("_ns")}</button></th>'
            for name in numbers
        ]
        opener = f'<button class="opener" aria-expanded="false">Show all {len(kept):,}</button>'
        self.later_rows.append("".join(kept[_FIRST_ROWS:]))
        return (
            f'<div class="table" data-number="{len(self.later_rows) - 1}"><div class="scroll">'
            f"<table><thead><tr>{''.join(heads)}</tr></thead>"
            f"<tbody>{''.join(kept[:_FIRST_ROWS])}</tbody></table></div>"
            f"{opener * (len(kept) > _FIRST_ROWS)}</div>{more(count - len(kept), remedy)}"
        )


def _stack(state: ProcessState) -> str:
    def frame(span: Record) -> str:
        fields = (
            f' <span class="faint">{text(format_fields(span.args, 4))}</span>' if span.args else ""
        )
        return text(span.name) + fields

    if not (stack := place(state)):
        return ""
    frames = ["…"] * (len(stack) > _DEEPEST_SHOWN) + list(map(frame, stack[-_DEEPEST_SHOWN:]))
    age = format_duration(state.as_of_ts - stack[-1].ts)
    return f'{" › ".join(frames)} <span class="faint">for {age}</span>'


def _number(value: float, shown: str) -> str:
    return f'<td class="number" data-value="{value:.0f}">{shown}</td>'


def _numbers(row: Row, columns: Sequence[str]) -> str:
    return "".join(_number(row[column] or 0, format_cell(row, column)) for column in columns)


def _share(percent: float) -> str:
    return (
        f'<td class="number share" data-value="{percent:.4g}" style="--share: {percent:.1f}%">'
        f"{percent:.1f}%</td>"
    )
