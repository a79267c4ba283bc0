"""Making and reading captures without a collector, for the tests of the store and the sinks."""

import collections
import contextlib
import warnings

import msgspec

from hrrstream import Capture, CaptureWarning
from hrrstream.model._builder import BatchBuilder
from hrrstream.sinks import SinkContext
from hrrstream.sinks._registry import make_sink
from hrrstream.sinks.testing import example_batch

KINDS = ["archive", "arrow", "jsonl"]
SUFFIX = {"archive": "hrrz", "arrow": "arrows", "jsonl": "jsonl"}


def stream(*sizes, process=1, ended=True, collector="contract", **row):
    """One process's batches. Keywords change its row."""
    batches = []
    for i, rows in enumerate(sizes):
        final = ended and i == len(sizes) - 1
        batch = example_batch(
            rows, process=process, sequence=i, first_seq=sum(sizes[:i]), final=final
        )
        changed = msgspec.structs.replace(batch.process, **row)
        batches.append(batch._replace(process=changed, collector=collector))
    return batches


def readings(count, *, process=1, ended=True):
    """The batches of a slow job: one counter a second, inside a span that is named for it."""
    row, builder = example_batch(process=process).process, BatchBuilder()
    for seq in range(count):
        final = ended and seq == count - 1
        ts = 1_800_000_000 * 10**9 + seq * 10**9 + process
        builder.add("counter", "user", "loss", ts, tid=7, value=1 / (seq + 1))
        state = msgspec.structs.replace(row, events=seq + 1, complete=final)
        batch = builder.finish(state, "contract", seq, first_seq=seq, final=final)
        yield with_open_span(batch, f"after {seq}")


def with_open_span(batch, name):
    builder = BatchBuilder()
    builder.add("span", "user", name, 1_800_000_000 * 10**9, tid=7, id=10**9, args={"step": 17})
    return batch._replace(open_table=builder.finish(batch.process, "", 0, first_seq=0)._table)


def rows_of(batches):
    return [record for batch in batches for record in batch]


class Sinks(contextlib.AbstractContextManager):
    """Open file sinks, with what they warned of and lost."""

    def __init__(self, output, kinds=("archive",), collector="contract", **options):
        output.mkdir(exist_ok=True)
        self.warnings = []
        self.lost = collections.Counter()
        self.sinks = [make_sink(kind) if isinstance(kind, str) else kind for kind in kinds]
        for sink in self.sinks:

            def count_lost(cause, rows, name=sink.name):
                self.lost[name, cause] += rows

            context = SinkContext(
                output=output,
                collector=collector,
                host="example",
                warn=self.warnings.append,
                count_lost=count_lost,
                **options,
            )
            sink.open(context)

    def write(self, *batches):
        for batch in batches:
            for sink in self.sinks:
                sink.write(batch)

    def flush(self):
        for sink in self.sinks:
            sink.flush()

    def __exit__(self, *_):
        for sink in self.sinks:
            sink.close()


def store(output, batches, kinds=("archive",), **options):
    with Sinks(output, kinds, **options) as sinks:
        sinks.write(*batches)
    return sinks


def read(*paths):
    """The records, and the warnings that reading them gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CaptureWarning)
        records = list(Capture(*paths).records())
    return records, [str(each.message) for each in caught]


def tree(path):
    """Every file's content, by relative path."""
    return {str(p.relative_to(path)): p.read_bytes() for p in path.rglob("*") if p.is_file()}


def disk_usage(path):
    """As `du` counts, while files may come and go."""
    total = 0
    for entry in [path, *path.rglob("[!.]*"), path / ".claim"]:
        with contextlib.suppress(FileNotFoundError):
            total += entry.lstat().st_blocks * 512
    return total
