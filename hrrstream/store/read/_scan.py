"""Which columns and rows a reader wants, and decoding no more of a batch than those take."""

from collections.abc import Callable, Iterable

import msgspec

from hrrstream import _native
from hrrstream.model._batch import Batch
from hrrstream.model._filter import Filter
from hrrstream.model._frame import ArgsOfInterest, FrameContent, unchecked_description
from hrrstream.model._ranges import Ranges
from hrrstream.model._schema import COLUMNS, batch_from_arrow, column_bits
from hrrstream.store.format._arrow import RecordBatch
from hrrstream.store.format._clocks import Clock, align
from hrrstream.store.format._index import Extent
from hrrstream.store.format._manifest import Manifest
from hrrstream.store.read._condition import GREATEST, LEAST, OF_PROCESS, OF_SHAPE, Condition

# Python and native code round a drifting clock's times differently, by a few ns at the very most.
_ROUNDING_NS = 16
# For a batch with fewer rows, testing the condition first costs more than decoding it all.
_WORTH_A_LOOK = 2048


class Scan(msgspec.Struct, frozen=True):
    """The columns and rows that a reader wants.

    In the batches that it gets, other columns may hold anything, but `kind` and `seq` are always
    right.
    """

    columns: frozenset[str] = frozenset(COLUMNS)
    condition: Condition | None = None
    """The reader gets exactly the rows for which this holds."""
    args_of: ArgsOfInterest | None = None
    readers: Callable[[], int] = lambda: 1
    """How many threads are reading at the moment. They share the cores for reading ahead."""

    def adding(self, columns: Iterable[str]) -> "Scan":
        return msgspec.structs.replace(self, columns=self.columns.union(columns))

    def union(self, other: "Scan") -> "Scan":
        """A scan for two readers, of which neither has a condition."""
        args_of = None
        if (ours := self.args_of) and (theirs := other.args_of):
            args_of = ArgsOfInterest(ours.keys + theirs.keys, ours.categories + theirs.categories)
        return Scan(self.columns | other.columns, args_of=args_of)

    def window(self, wanted: Filter) -> tuple[int | None, int | None]:
        """A time window that overlaps every batch with rows that match this scan and `wanted`."""
        first, last = self.condition.ts_range() if self.condition else (LEAST, GREATEST)
        starts, ends = [wanted.start_ts], [wanted.end_ts]
        starts += [first - _ROUNDING_NS] * (first > LEAST)
        ends += [last + _ROUNDING_NS] * (last < GREATEST)
        return (
            max((ts for ts in starts if ts is not None), default=None),
            min((ts for ts in ends if ts is not None), default=None),
        )

    def ruled_out(self, outlines: Iterable[tuple[int, Batch]]) -> Ranges:
        """The seq of the rows that cannot match, by the entries of a name index."""
        ranges = Ranges()
        if self.condition and self.condition.columns & OF_SHAPE:
            for first_seq, outline in outlines:
                if not self.condition.may_hold({}, outline._table):
                    ranges.add(first_seq, outline.next_seq)
        return ranges

    def may_match_in(self, manifest: Manifest, rows: Extent) -> bool:
        """`rows` stands for some of a recording's rows, with their times aligned."""
        if not self.condition:
            return True
        bounds = {
            "process": _exactly(manifest.process),
            "pid": _exactly(manifest.pid),
            "seq": (rows.first_seq, rows.next_seq - 1),
            "ts": (
                min(rows.start_ts - _ROUNDING_NS, GREATEST),
                max(rows.end_ts + _ROUNDING_NS, LEAST),
            ),
        }
        # A repair may give rows another rank than they have in a file that it did not touch.
        run = None if manifest.repairs else manifest.latest_rank
        if run and run.first_seq <= rows.first_seq and rows.next_seq <= run.next_seq:
            bounds["rank"] = _exactly(run.rank)
        return self.condition.may_hold(bounds)


class Decoder:
    """Decodes one recording's batches for a scan. It never changes, so threads can share it."""

    def __init__(self, scan: Scan, clock: Clock | None = None, rank: int | None = None) -> None:
        """`rank` is the one in the manifest."""
        self._condition, self._args_of = scan.condition, scan.args_of
        self._clock, self._rank = clock, rank
        tested = scan.condition.columns if scan.condition else frozenset()
        self._tested = self._completed(tested)
        self._columns = self._completed(tested | scan.columns)
        self._bits = column_bits(self._columns)
        self._has_outline_tests = bool(tested & (OF_SHAPE | OF_PROCESS))
        self._excludes_rank = scan.condition and not scan.condition.may_hold(
            {"rank": _exactly(rank)}
        )

    def may_match(self, outline: Batch) -> bool:
        """False if a batch's process row and shapes show that none of its rows matches."""
        if not self._condition or not self._has_outline_tests:
            return True
        bounds = {name: _exactly(getattr(outline.process, name)) for name in OF_PROCESS}
        return self._condition.may_hold(bounds, outline._table)

    def frame(self, frame: bytes) -> Batch:
        if not (self._condition or self._args_of) and len(self._columns) == len(COLUMNS):
            return Batch.decode(frame)
        # The description is read without a checksum. Damage could turn its rank into anything, but
        # hardly into the manifest's, so a frame is skipped only if the two agree.
        told = unchecked_description(frame) if self._excludes_rank else None
        if told and told.process.rank == self._rank:
            return Batch._empty(told.process, told.collector, told.sequence)
        content = FrameContent(frame)
        if self._has_outline_tests and content.header.rows >= _WORTH_A_LOOK:
            outline = Batch._from_content(content, 0)
            if not self.may_match(outline):
                return outline
        return Batch._from_content(content, self._bits, self._args_of)

    def record_batch(self, message: RecordBatch, template: Batch, extent: Extent | None) -> Batch:
        """Decodes the wanted columns. Rows that do not match may stay until `finish`."""
        first_seq, unneeded, needed = 0, set(OF_PROCESS), {"seq"}
        if extent and message.rows == extent.rows == extent.next_seq - extent.first_seq:
            first_seq, unneeded, needed = extent.first_seq, unneeded | needed, set()

        # Where each name has one kind and category, those two columns need not be read.
        shapes, is_indexed = template._table, extent and extent.state_size
        outline = shapes if is_indexed and 0 < shapes.shape_count == len(shapes.names()) else None

        def read(columns: frozenset[str], row_mask: bytes | None = None) -> Batch:
            columns = (columns | needed) - unneeded
            by_name = outline if "name" in columns else None
            return batch_from_arrow(
                message.array(columns if by_name is None else columns - {"kind", "category"}),
                *(template.process, template.collector, template.sequence),
                columns=column_bits(columns),
                row_mask=row_mask,
                args=self._args_of,
                first_seq=first_seq,
                outline=by_name,
            )

        has_more = self._columns - self._tested - unneeded
        if self._condition and has_more and message.rows >= _WORTH_A_LOOK:
            probe = align(read(self._tested), self._clock)
            if not (mask := self._condition.rows(probe)):
                return probe.slice(0, 0)
            if len(probe) == message.rows:  # Rows of unknown kinds would shift the mask.
                return read(self._columns, _as_bytes(mask))
        return read(self._columns)

    def finish(self, batch: Batch) -> Batch:
        """Aligns the times of what a file gave, and keeps the rows that match."""
        batch = align(batch, self._clock)
        if not self._condition or not len(batch):
            return batch
        mask = self._condition.rows(batch)
        if mask.bit_count() == len(batch):
            return batch
        return batch._replace(table=_native.keep_rows(batch._table, _as_bytes(mask)))

    def _completed(self, columns: frozenset[str]) -> frozenset[str]:
        """Adds the columns that decoding needs. Under clock drift, aligning `dur` takes `ts`."""
        drifts = self._clock and self._clock.drift and "dur" in columns
        return columns | {"kind", "ts"} if drifts else columns | {"kind"}


def _exactly(value: int | None) -> tuple[int, int] | None:
    return None if value is None else (value, value)


def _as_bytes(mask: int) -> bytes:
    return mask.to_bytes((mask.bit_length() + 7) // 8, "little")


FULL_DECODER = Decoder(Scan())
