"""The `jsonl` sink."""

from hrrstream.model._batch import Batch
from hrrstream.sinks._file import FileSink


class JsonlSink(FileSink):
    """One JSON object a row, with `args` as an object."""

    name = "jsonl"
    suffix = "jsonl"

    def encode(self, batch: Batch) -> bytes:
        return batch.jsonl()
