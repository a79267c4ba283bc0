import pytest

from hrrstream import _native
from hrrstream.model._builder import BatchBuilder
from hrrstream.model._structs import Process

PROCESS = Process(
    process=2**52 + 1, host="node", pid=41, rank=3, command=["job"], threads={7: "io"}
)


def _build(rows, first_seq=0, process=PROCESS, **options):
    builder = BatchBuilder()
    for row in rows:
        builder.add(**{"kind": "mark", "category": "user", "name": "event", "ts": 0} | row)
    return builder.finish(process, "c1", 5, first_seq=first_seq, **options)


@pytest.fixture(scope="session")
def build():
    """Makes a Batch of dicts that hold `BatchBuilder.add`'s arguments, or some of them."""
    return _build


@pytest.fixture(scope="session")
def varied():
    """Rows that use every kind, column and field type, and open spans."""
    kinds = ["span", "mark", "counter", "link", "retire", "loss", "span"]
    rows = []
    for i in range(100):
        kind = kinds[i % 7]
        args = {"i": i, "ratio": i / 7, "path": f"/données/{i % 3}", "shape": [i, {"ok": True}]}
        rows.append(
            {
                "kind": kind,
                "category": "user" if i % 4 else "kernel",
                "name": f"step{i % 5}",
                "ts": 1_700_000_000_000_000_000 + 1000 * i,
                "dur": 37 * i if i % 7 == 0 else None,
                "tid": 7 + i // 50,
                "track": "stream 1" if i % 6 == 0 else None,
                "id": i + 1 if i % 3 else None,
                "parent": i // 10 or None,
                "parent_process": 99 if i == 20 else None,
                "external": f"req-{i // 30}" if i < 80 else None,
                "value": float(i - 2) if kind in ("counter", "loss") else None,
                "args": dict(list(args.items())[i % 5 :]),
            }
        )
    still_open = _build([{"kind": "span", "name": name, "id": 500} for name in ("step1", "main")])
    return _build(rows, first_seq=1000, final=True)._replace(open_table=still_open._table)


@pytest.fixture(params=["vector", "portable"])
def either_path(request):
    assert not _native.allow_vector_instructions(False)
    _native.allow_vector_instructions(request.param == "vector")
    yield
    _native.allow_vector_instructions(True)
