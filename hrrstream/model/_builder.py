"""Batches made from rows that do not come out of a ring."""

from collections.abc import Mapping

from hrrstream._native import RowBuilder
from hrrstream.model._batch import Batch
from hrrstream.model._structs import Process


class BatchBuilder(RowBuilder):
    """Collects one process's rows through `add`."""

    def finish(
        self,
        process: Process,
        collector: str,
        sequence: int,
        *,
        first_seq: int,
        final: bool = False,
        blobs: Mapping[str, bytes] | None = None,
    ) -> Batch:
        """The rows added so far, numbered from `first_seq`. The builder is then empty."""
        table = self.take_table(first_seq)
        return Batch(table, process, collector, sequence, blobs=blobs, final=final)
