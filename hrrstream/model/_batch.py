"""The unit that sinks, readers and viewers work with."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec

from hrrstream import _native
from hrrstream.model._categories import BACKGROUND, COLLECTIVE, OBSERVED, STEP
from hrrstream.model._errors import Error, UsageError
from hrrstream.model._filter import Filter
from hrrstream.model._frame import (
    ALL_COLUMNS,
    ArgsOfInterest,
    Bytes,
    Description,
    FrameContent,
    checked_level,
    encode_frame,
)
from hrrstream.model._stats import Stats
from hrrstream.model._structs import Process, Record

_NO_ROWS = _native.empty_table(0)
# Records are made from this much JSON at a time, so iterating takes little memory.
_RECORD_CHUNK_BYTES = 2**20
_PIECE_BYTES = 2**26


@functools.cache
def _record_decoder() -> msgspec.json.Decoder[Record]:
    # Not strict, so that a `value` of "NaN" or "Infinity" becomes that float again.
    return msgspec.json.Decoder(Record, strict=False)


class Batch:
    """Some rows of one process, in order, held as columns. It may have none.

    Iterate over it for Records, or give it to any Arrow library. Treat it as immutable: sinks and
    threads share it, and its methods return new batches. hrrstream makes them; for tests there is
    `hrrstream.sinks.testing.example_batch`.
    """

    def __init__(
        self,
        table: _native.Table,
        process: Process,
        collector: str,
        sequence: int,
        *,
        open_table: _native.Table | None = None,
        blobs: Mapping[str, bytes] | None = None,
        final: bool = False,
    ) -> None:
        self.process = process
        """The process's row of the processes table, as of this batch."""
        self.collector = collector
        self.sequence = sequence
        """Counts a collector's batches of one process."""
        self.blobs = dict(blobs) if blobs else {}
        """New payloads, by digest."""
        self.final = final
        """Whether this is the process's last batch."""
        self._table = table
        self._open_table = _NO_ROWS if open_table is None else open_table
        self._frames: dict[int, bytes] = {}
        self._open_spans: list[Record] | None = None
        self._extent: tuple[int, int, bool] | None = None

    @classmethod
    def _empty(
        cls,
        process: Process,
        collector: str,
        sequence: int,
        *,
        first_seq: int = 0,
        final: bool = False,
    ) -> Batch:
        return cls(_native.empty_table(first_seq), process, collector, sequence, final=final)

    @classmethod
    def _concat(cls, batches: Iterable[Batch]) -> Batch:
        """The rows and blobs of batches of one process, with the last one's state."""
        parts = list(batches)
        if len({batch.process.process for batch in parts}) != 1:
            raise UsageError("concat needs one or more batches, all of the same process")
        if len(parts) == 1:
            return parts[0]
        table = _native.concat_tables([batch._table for batch in parts])
        blobs = {digest: data for batch in parts for digest, data in batch.blobs.items()}
        return parts[-1]._replace(table=table, blobs=blobs)

    @classmethod
    def decode(cls, frame: Bytes) -> Batch:
        """The inverse of `encode`. Raises an Error if the frame is damaged or too new."""
        return cls._from_content(FrameContent(frame))

    @classmethod
    def _from_content(
        cls, content: FrameContent, columns: int = ALL_COLUMNS, args: ArgsOfInterest | None = None
    ) -> Batch:
        description, table, open_table = content.read(columns, args)
        identity = (description.process, description.collector, description.sequence)
        return cls(table, *identity, open_table=open_table, final=content.header.final)

    def encode(self, level: int = 1) -> bytes:
        """The archive's frame, which holds all of the batch but its blobs.

        `level` is zstd's, up to 22. Levels above 1 are smaller and much slower to write.
        """
        if level not in self._frames:
            checked_level(level)
            description = Description(self.process, self.collector, self.sequence)
            self._frames[level] = encode_frame(
                description, self._table, self._open_table, self.final, level, self._measure_extent
            )
        return self._frames[level]

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Record]:
        if not len(self._table):
            return
        lines = self._lines()
        while chunk := lines.read(_RECORD_CHUNK_BYTES):
            yield from _record_decoder().decode_lines(chunk)

    def __repr__(self) -> str:
        return f"<Batch {self.sequence} of pid {self.process.pid}: {len(self):,} rows>"

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        process = self.process
        try:
            array = _native.export_array(self._table, process.process, process.pid, process.rank)
        except ValueError as error:
            raise Error(f"{error}; convert each piece of batch.split()") from None
        return _native.export_schema(), array

    def __arrow_c_schema__(self) -> object:
        return _native.export_schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return _native.export_stream(self, self.split())

    def jsonl(self) -> bytes:
        """A line of JSON for each row, with `args` as an object."""
        return self._lines().read(2**63)

    @property
    def nbytes(self) -> int:
        """The memory that its columns and blobs take."""
        return self._table.nbytes + self._open_table.nbytes + sum(map(len, self.blobs.values()))

    @property
    def first_seq(self) -> int:
        return self._table.first_seq

    @property
    def next_seq(self) -> int:
        """One more than the last row's seq; `first_seq` if there are no rows."""
        return self._table.next_seq

    @property
    def start_ts(self) -> int | None:
        """When the earliest row starts."""
        return self._time_range()[0]

    @property
    def end_ts(self) -> int | None:
        """When the latest row ends."""
        return self._time_range()[1]

    @property
    def _has_unended_span(self) -> bool:
        return self._measure_extent()[2]

    @property
    def _last_event_ts(self) -> int | None:
        """`end_ts` without the rows that were observed from outside."""
        if any(map(self._table.may_have_category, OBSERVED)):
            return self._table.latest_own_end()
        return self.end_ts

    @functools.cached_property
    def _progress_ts(self) -> int | None:
        """When the main thread's own last row ended. This is cached, as it may scan every row."""
        return self._table.last_progress(self.process.pid)

    @property
    def _moved_ts(self) -> int | None:
        """When the main thread last ended or began something, as far as this batch tells."""
        ended, begun = self._progress_ts, self._open_table.last_progress(self.process.pid)
        return begun if ended is None else ended if begun is None else max(ended, begun)

    @property
    def open_spans(self) -> list[Record]:
        """The spans that were open after these rows, oldest first. Their seq is -1."""
        if self._open_spans is None:
            self._open_spans = list(self._open_batch())
        return self._open_spans

    def _open_batch(self) -> Batch:
        """The open spans, as the rows of a batch."""
        return Batch(self._open_table.unnumbered(), self.process, self.collector, self.sequence)

    def _unfinished(self) -> Batch:
        """The rows that are spans which never ended."""
        return self._replace(table=self._table.unended_spans())

    def latest_counters(self) -> list[Record]:
        """The newest reading of each counter, told apart by category, name and track."""
        return list(self._replace(table=self._table.latest_counters()))

    def histograms(self, bounds_ns: Iterable[int]) -> list[tuple[str, str, list[int], int]]:
        """The category, name, counts and total duration of the ended spans of each name.

        Each bound is the greatest duration of a bucket, and a last bucket holds the longer ones.
        """
        bounds = list(bounds_ns)
        if bounds != sorted(bounds) or not all(0 <= bound < 2**63 for bound in bounds):
            raise UsageError(f"a histogram's bounds are rising numbers of nanoseconds: {bounds}")
        return self._table.histograms(bounds)

    def progress(self) -> Literal["step", "work"] | None:
        """`step` if the rows hold a step or a collective, or else `work` if the job did anything.

        What is observed from outside, or goes on in a hung program, is neither.
        """
        own = [row[:2] for row in self._table.stats() if row[0] not in OBSERVED]
        if any(category in (STEP, COLLECTIVE) or name == "step" for category, name in own):
            return "step"
        return "work" if any(category not in BACKGROUND for category, _ in own) else None

    def with_ids(self, ids: Iterable[int]) -> Batch:
        """The spans, ended or open, that have these ids."""
        wanted = list(ids)
        return self._replace(
            table=self._table.spans_with_ids(wanted),
            open_table=self._open_table.spans_with_ids(wanted),
        )

    def _stats(self) -> dict[tuple[str, str], Stats]:
        """Statistics of the spans, marks and counters, by category and name."""
        return {row[:2]: Stats(*row[2:]) for row in self._table.stats()}

    def _replace(self, **changes: Any) -> Batch:
        """A batch with other values for some of the constructor's arguments."""
        arguments: dict[str, Any] = {
            "table": self._table,
            "process": self.process,
            "collector": self.collector,
            "sequence": self.sequence,
            "open_table": self._open_table,
            "blobs": self.blobs,
            "final": self.final,
        }
        return Batch(**(arguments | changes))

    def slice(self, start: int, stop: int | None = None) -> Batch:
        """The rows `[start:stop]`. All else stays as it is, `final` included."""
        start, stop, _ = slice(start, stop).indices(len(self))
        if stop - start == len(self):
            return self
        return self._replace(table=self._table.slice(start, stop))

    def _outline(self) -> Batch:
        """This batch without rows, but with their kinds, categories and names if those are few."""
        return self._replace(table=_native.outline(self._table))

    def _from_seq(self, seq: int) -> Batch:
        """The rows whose seq is this or more."""
        if seq <= self.first_seq:
            return self
        return self._replace(table=self._table.from_seq(min(seq, self.next_seq)))

    def split(self, max_bytes: int = _PIECE_BYTES) -> Iterator[Batch]:
        """Pieces whose text, written out row by row, takes at most `max_bytes`, or is one row's.

        A batch stores a long name once, so a small one can be huge as Arrow or JSON. Only the
        first piece has the blobs, and only the last can be final.
        """
        start = 0
        for stop in _native.piece_ends(self._table, max_bytes):
            piece = self.slice(start, stop)
            if piece is not self:
                blobs = None if start else self.blobs
                piece = piece._replace(blobs=blobs, final=self.final and stop == len(self))
            yield piece
            start = stop

    def _filter(self, wanted: Filter | None) -> Batch:
        """The rows and open spans that match. Rows keep their seq."""
        if not wanted:
            return self
        if not wanted.admits(self.process):
            return self._replace(table=_native.empty_table(self.next_seq), open_table=None)
        table = wanted.select(self._table)
        open_table = wanted.select(self._open_table, still_open=True)
        if table is self._table and open_table is self._open_table:
            return self
        return self._replace(table=table, open_table=open_table)

    def _shift_time(self, offset_ns: int, drift: float = 0.0, origin_ns: int = 0) -> Batch:
        """Each time t, the process's too, moved by `offset_ns + drift * (t - origin_ns)`."""
        if not -1 < drift < 1:
            raise UsageError(f"a drift of {drift} is no clock's; give a fraction such as 2e-6")

        def moved(ts: int | None) -> int | None:
            if ts is None:
                return None
            exact = ts + offset_ns + int(((ts - origin_ns) * drift + 0.5) // 1)
            return max(-(2**63), min(exact, 2**63 - 1))

        process = self.process
        return self._replace(
            table=self._table.shift_time(offset_ns, drift, origin_ns),
            open_table=self._open_table.shift_time(offset_ns, drift, origin_ns),
            process=msgspec.structs.replace(
                process, start_ts=moved(process.start_ts), end_ts=moved(process.end_ts)
            ),
        )

    def _lines(self) -> _native.JsonLines:
        process = self.process
        return _native.JsonLines(self._table, process.process, process.pid, process.rank)

    def _time_range(self) -> tuple[int, int] | tuple[None, None]:
        return self._measure_extent()[:2] if len(self) else (None, None)

    def _measure_extent(self) -> tuple[int, int, bool]:
        if self._extent is None:
            self._extent = self._table.extent()
        return self._extent
