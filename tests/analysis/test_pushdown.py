"""Reading less of a capture never changes an answer: each is compared with a plain full scan's."""

import random
import shutil
import subprocess
import sys
import threading
import warnings

import duckdb
import pytest
import zstandard
from analysis.captures import T0, batch, process, row, span, write
from helpers import ROOT, wait_until

import hrrstream as hs
from hrrstream._native import read_numbers_frame
from hrrstream.analysis._selection import Selection
from hrrstream.analysis._summary import summarize
from hrrstream.analysis.sql._connection import connect
from hrrstream.diagnosis._history import digest_selection
from hrrstream.live._stored import current_states
from hrrstream.model._filter import Filter
from hrrstream.model._frame import ArgsOfInterest
from hrrstream.store.format import _name_index
from hrrstream.store.format._arrow import RecordBatch, arrow_header
from hrrstream.store.format._clocks import Clock, write_clock
from hrrstream.store.format._manifest import RankRun
from hrrstream.store.format._raw_file import RawFile
from hrrstream.store.read import _loader
from hrrstream.store.read._events_file import ignore, open_events
from hrrstream.store.read._scan import Decoder, Scan
from hrrstream.transfer._writer import CaptureWriter

pytestmark = pytest.mark.filterwarnings("error::hrrstream.CaptureWarning")

SUFFIXES = {"archive": "hrrz", "arrow": "arrows"}
LARGE = 4200  # Such a batch is read on another thread.
NAMES = ["a", "A", "ab", "a\0", "", "é", "世界", "\U0001f600", "\uffff", "long " * 9 + "x"]
NAMES += ["long " * 4 + "LONG " + "long " * 4 + "x"]
STEP = 1000
TEXTS = {
    "kind": ["span", "mark", "counter", "m"],
    "category": ["user", "kernel", "stack", "l"],
    "name": [*NAMES, "rare", "only in 2", "none"],
    "track": ["GPU 0 stream 7", "", "t"],
    "external": ["req-1", "req-2", ""],
}


def some_row(chance, number, batch_number):
    """In batch 1 each name has one kind and category, which lets Arrow's reader skip those."""
    made = any_row(chance, number, batch_number)
    if batch_number == 1 and (made["kind"], made["category"]) != ("span", "user"):
        made["name"] = made["kind"] + made["category"]
    return made


def any_row(chance, number, batch_number):
    start = number * STEP - chance.choice([0, 0, 3, 40 * STEP])
    name = "rare" if number % 997 == 0 else chance.choice(NAMES[batch_number % 3 :])
    name = "only in 2" if batch_number == 2 and number % 500 == 0 else name
    others = {"tid": chance.choice([0, 1, 101]), "external": chance.choice([None, "req-1", ""])}
    others["args"] = chance.choice(
        [None, {"n": number}, {"n": -1, "s": 'a "step":', "l": [1]}, {"burst": 1, "x": 0.5}]
    )
    match chance.randrange(20):
        case 0:
            return row("counter", name, start, value=number / 2, **others)
        case 1:
            return row("mark", name, start, chance.choice(["user", "stack"]), **others)
        case 2:
            others |= {"category": "kernel", "track": "GPU 0 stream 7"}
        case 3:
            others["args"] = {"why": name, chance.choice(["error", "partial", "step"]): 1}
    others |= {"id": number + 1, "parent": chance.choice([None, number, 2])}
    others["parent_process"] = chance.choice([None, None, 2]) if others["parent"] else None
    name = "step" if number % 100 == 1 else name
    return span(name, start, None if number % 1500 == 7 else chance.randrange(900), **others)


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    """The same rows as an archive and as Arrow. A process changes its rank, and a clock drifts."""
    root, chance = tmp_path_factory.mktemp("pushdown"), random.Random(19)
    streams = {1: [(None, 5), (3, LARGE), (0, LARGE), (0, 300)], 2: [(1, LARGE), (1, 1)]}
    for number, sizes in streams.items():
        host, first = f"node{number}", 0
        with CaptureWriter(root / "both", SUFFIXES) as writer:
            for sequence, (rank, size) in enumerate(sizes):
                rows = [some_row(chance, first + n, sequence) for n in range(size)]
                owner, final = process(number, rank=rank, host=host), sequence == len(sizes) - 1
                writer.write(batch(rows, owner, writer.collector, sequence, first, final))
                first += size
        drift = {"offset_ns": 777 * STEP * (number - 1), "drift": -1e-3 * (number - 1)}
        times = {"error_ns": 0, "start_ts": T0, "end_ts": T0}
        clock = Clock(collector=writer.collector, host=host, reference="", **drift, **times)
        write_clock(root / "both", clock)
    for sink, others in {"archive": ("*.arrows", "*.idx"), "arrow": ("*.hrrz",)}.items():
        shutil.copytree(root / "both", root / sink, ignore=shutil.ignore_patterns(*others))
    return root


@pytest.fixture(scope="module")
def indexed(captures):
    """The same rows again, with an entry of a name index for each batch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_name_index, "_ROWS_AN_ENTRY", 1)
        patch.setattr(_name_index, "_FEWEST_ROWS", 1)
        with CaptureWriter(captures / "indexed", ["archive"]) as writer:
            for each in hs.open(captures / "archive", raw_times=True).batches():
                writer.write(each)
    for clock in captures.glob("archive/*/clock-*"):
        shutil.copy(clock, captures / "indexed" / clock.parent.name)
    assert len([*captures.glob("indexed/*/*/*.names")]) == 2
    return captures / "indexed"


def materialized(capture):
    plain = duckdb.connect()
    plain.register("stream", capture).execute("create table events as from stream")
    return plain


@pytest.fixture(scope="module")
def plain(captures):
    return materialized(hs.open(captures / "archive"))


@pytest.fixture(scope="module", params=[*SUFFIXES, "indexed"])
def pushed(request, captures, indexed):
    return connect(hs.open(captures / request.param))


def answer(connection, sql):
    return connection.execute(f"select count(*), sum(hash(x)) from ({sql}) x").fetchall()


def literal(value):
    return "'" + value.replace("\0", "' || chr(0) || '") + "'" if isinstance(value, str) else value


def some_filter(chance, constants, depth):
    if depth and chance.random() < 0.7:
        parts = [some_filter(chance, constants, depth - 1) for _ in range(2)]
        return f"{chance.choice(['', 'not '])}({chance.choice([' and ', ' or ']).join(parts)})"
    column = chance.choice([*constants, "ts", "name", "rank"])
    a, b = (f"({literal(chance.choice(constants[column]))})" for _ in range(2))
    tests = [f"{operator} {a}" for operator in ("=", "=", "!=", "<", "<=", ">", ">=")]
    tests += [f"in ({a}, {b})", f"not in ({a}, {b})", f"not in ({a}, null)", "is null"]
    tests += [f"between {a} and {b}", "is not null", f"is distinct from {a}"]
    return f"{column} {chance.choice(tests)}"


def test_random_filters_and_columns(captures, plain, pushed):
    ends = [ts for x in hs.open(captures / "archive").batches() for ts in (x.start_ts, x.end_ts)]
    ends += [ts for (ts,) in plain.sql("select ts from events where name = 'rare'").fetchall()]
    extremes = [-(2**63), 2**63 - 1]
    numbers = {
        "ts": [ts + off for ts in ends for off in (-1, 0, 1)] + extremes,
        "dur": [-1, 0, 1, 450, 899, *extremes],
        "seq": [0, 4, 5, LARGE, LARGE + 4, LARGE + 5],
        "rank": [0, 1, 2, 3],
        "process": [1, 2],
        "pid": [101, 102],
        "tid": [0, 1],
        "id": [0, 1, 2, LARGE],
        "parent": [0, 2],
        "parent_process": [0, 2],
    }
    chance, columns, counts = random.Random(1), plain.table("events").columns, set()
    for _ in range(120):
        chosen = ", ".join(chance.sample(columns, chance.choice([1, 1, 2, 3])))
        sql = f"select {chosen} from events where {some_filter(chance, numbers | TEXTS, 2)}"
        expected = answer(plain, sql)
        assert answer(pushed, sql) == expected, sql
        counts.add(expected[0][0])
    assert len(counts) > 40


QUERIES = f"""
from events
from events where name = 'rare'
from events where rank = 3 and kind = 'counter'
select name, kind, category, count(*), max(dur) from events group by all
select columns('^pa'), columns(['dur']) from events where columns('id$') > 5
select * exclude (args) replace (dur + 1 as ts) from events where ts > {T0 + 8000 * STEP}
select a.seq, b.args from events a join events b on a.id = b.parent where a.name = 'rare'
select a.seq, b.seq from events a left join events b on a.id = b.id and b.name = 'rare'
select a.ts, b.ts from events a full join events b using (seq) where a.rank = 1 or b.rank is null
select seq from events where name = 'rare' union all select dur from events where name != 'rare'
select seq from events where dur > (select avg(dur) from events where name = 'rare')
select seq from events e where not exists (from events where id = e.parent and name = 'a')
with x as (from events) select (select max(ts) from x where rank = 3), (select max(dur) from x)
with x as materialized (from events where rank = 1) from x where name = 'a'
with events as (select category as name, dur as ts from events) from events where ts < 5
from (select category as name, name as category from events) where name = 'kernel'
from events e(dur, ts) where ts < 5
from (select name, row_number() over (order by process, seq) from events) where name = 'rare'
from (from events order by process, seq limit 3000) where name = 'rare'
select count(*) filter (name = 'rare'), count(args) from events
select seq from events where ts::double >= {T0 + 5000 * STEP} and dur::varchar < '2'
select seq from events where dur > 10.5 and dur - 7 <= 20 and rank = '1'
select seq from events where name collate nocase = 'A' or name like 'lo%x'
select seq from events where (args->>'n') = '-1' and value is null and name > 'a'
select seq from events where {" or ".join(f"(seq = {n} and dur > 3)" for n in range(90))}
select (select sum(id) from events where name = 'a'), (select sum(id) from events where name = 'A')
select sum(dur) from events where rank = 0 union all select sum(dur) from events where rank = 1
select seq from (from events where rank = 0) qualify count(*) over (partition by dur) = 1
select e from events e where e.name = 'only in 2'
select name, seq from events limit 4300 offset 7
""".strip().splitlines()


def test_queries_of_every_form(plain, pushed):
    for sql in QUERIES:
        expected = answer(plain, sql)
        assert expected[0][0] and answer(pushed, sql) == expected, sql


@pytest.mark.parametrize("version", ["1.5.6", "2.1.0"])
def test_other_releases_of_duckdb_get_the_plain_stream(captures, plain, monkeypatch, version):
    monkeypatch.setattr(duckdb, "__version__", version)
    monkeypatch.setitem(sys.modules, "hrrstream.analysis.sql._pushdown", None)
    sql = "select name, args from events where rank = 3 and name != 'a'"
    assert answer(connect(hs.open(captures / "arrow")), sql) == answer(plain, sql)


def test_macros_settings_and_prepared_statements(captures):
    capture, answers = hs.open(captures / "arrow"), []
    for connection in (connect(capture), materialized(capture)):
        connection.execute("""create macro named(n) as table from events where name = n;
            create macro slow(d) as d > 800;
            prepare once as select count(*) from events where name = $1 and rank = $2""")
        found = [answer(connection, "from named('ab') where slow(dur)")]
        found += [connection.execute(f"execute once('a', {n})").fetchall() for n in (0, 1, 3, 0)]
        connection.execute("set default_collation = 'nocase'")
        for test in ("= 'A'", "in ('AB', 'x')", "between 'A' and 'AB'", "> 'RARE'"):
            found.append(answer(connection, f"select seq from events where name {test}"))
        answers.append(found)
    assert answers[0] == answers[1]


def test_a_relation_can_be_narrowed_further_and_run_again(captures, plain):
    def uses(relation):
        rare = relation.filter("name = 'rare'")
        forms = rare.project("args, seq"), relation.aggregate("max(ts), count(track)"), rare, rare
        return [form.order("all").fetchall() for form in (*forms, relation.count("*"))]

    sql = "from events where rank < ?"
    assert uses(hs.open(captures / "both").sql(sql, [2])) == uses(plain.sql(sql, params=[2]))


@pytest.mark.parametrize("sink", SUFFIXES)
@pytest.mark.parametrize(
    "wanted",
    [
        Filter(names=("r*",), slower_than_ns=100),
        Filter(categories=("kernel",), externals=("req-1",), ranks=(0,)),
        Filter(start_ts=T0 + 4300 * STEP, end_ts=T0 + 4400 * STEP),
    ],
)
def test_the_commands_filters_see_columns_that_the_query_does_not(captures, sink, wanted):
    capture = Selection(hs.open(captures / sink), wanted).as_capture()
    pushed, plain = connect(capture), materialized(capture)
    for where in ("tid = 1", f"ts < {T0 + 4290 * STEP}"):
        sql = f"select seq from events where {where}"
        assert answer(pushed, sql) == answer(plain, sql)


def test_several_captures(captures):
    first, second = captures / "arrow/node1", captures / "archive/node2"
    sql = "select capture, name, count(*) from events where rank in (1, 3) and name = 'rare'"
    found = hs.open(first, second).sql(f"{sql} group by all order by all").fetchall()
    assert found == [(str(second), "rare", 5), (str(first), "rare", 4)]
    only_origin = "select count(*) from events group by capture order by capture"
    assert hs.open(first, second).sql(only_origin).fetchall() == [(LARGE + 1,), (2 * LARGE + 305,)]


@pytest.mark.parametrize("left_out", [("*.hrrz",), ("*.arrows", "*.idx")])
def test_released_captures(tmp_path, left_out):
    fixture = ROOT / "tests/project/fixtures/format-1"
    capture = hs.open(
        shutil.copytree(fixture, tmp_path / "x", ignore=shutil.ignore_patterns(*left_out))
    )
    pushed, plain = connect(capture), materialized(hs.open(fixture))
    for sql in ("select args from events where name = 'query' and rank = 1", QUERIES[3]):
        assert answer(pushed, sql) == answer(plain, sql)


def test_a_manifest_vouches_only_for_rows_that_every_sink_gave_one_rank():
    chance = random.Random(2)
    for _ in range(300):
        run, ranks = RankRun(0, 0, 1), {0: {0}}
        for _ in range(6):
            first, rank = chance.randrange(run.next_seq + 2), chance.choice([None, 0, 0])
            rows = RankRun(rank, first, first + chance.randint(1, 4))
            for seq in range(rows.first_seq, rows.next_seq):
                ranks.setdefault(seq, set()).add(rank)
            run = run.followed_by(rows)
            assert all(ranks.get(seq) == {run.rank} for seq in range(run.first_seq, run.next_seq))


def analyses(path):
    selection = Selection(hs.open(path))
    return summarize(selection), current_states(selection.capture), digest_selection(selection)


@pytest.mark.parametrize("sink", SUFFIXES)
def test_analyses_lack_nothing_for_the_columns_and_fields_that_they_skip(
    captures, monkeypatch, sink
):
    summary, _, digests = found = analyses(captures / sink)
    assert [gpu["bursts"] > 0 for gpu in summary.gpus] == [True, True]
    assert all(digest.marks and digest.unfinished for digest in digests)
    monkeypatch.setattr(_loader, "Decoder", lambda _, *rest: Decoder(Scan(), *rest))
    assert found == analyses(captures / sink)


def test_a_frame_gives_only_the_fields_that_some_row_of_interest_has():
    rows = [span("plain", n, 1, args={"a": n, "shared": n}) for n in range(40)]
    rows += [
        span("keyed", 0, 1, args={"key": 1, "shared": 2}),
        span("open", 0, None, args={"b": 3}),
    ]
    rows += [
        row("mark", "m", 0, "stack", args={"c": 4}),
        row("counter", "c", 0, value=1, args={"d": 5}),
    ]
    frame = batch(rows, process(1), "c", 0, 0, False).encode()
    read = Decoder(Scan(args_of=ArgsOfInterest(("key",), ("stack",)))).frame(frame)
    expected = [{"shared": n} for n in range(40)] + [each["args"] for each in rows[40:]]
    assert [record.args for record in read] == expected


def extents(directory, sink):
    file = open_events(directory, 0, SUFFIXES[sink])
    return file.data.path, [extent for extent in file.scan(ignore) if extent.rows]


@pytest.mark.parametrize(
    ("sink", "where", "read"),
    [
        ("archive", f"ts between {T0 + 5000 * STEP} and {T0 + 5001 * STEP}", [2]),
        ("archive", f"ts < {T0 + 100 * STEP} or ts > {T0 + 8600 * STEP}", [0, 1, 3]),
        ("archive", "process = 2", []),
        ("archive", "rank = 3", [0, 1]),
        ("arrow", "name = 'only in 2' and seq > 4", [2, 3]),
        ("arrow", "rank = 3", [1]),
        ("arrow", "category = 'none' and rank is not null", [3]),
    ],
)
def test_batches_that_cannot_match_are_not_read(captures, monkeypatch, sink, where, read):
    path, found = extents(captures / sink / "node1/pid-101", sink)
    relation = hs.open(captures / sink).sql(f"select count(*) from events where {where}")
    reads, original = set(), RawFile.read

    def noting(file, offset, size):
        reads.add((file.path, offset, size))
        return original(file, offset, size)

    monkeypatch.setattr(RawFile, "read", noting)
    relation.fetchall()
    assert [n for n, x in enumerate(found) if (path, x.offset, x.size) in reads] == read


@pytest.mark.parametrize("sink", SUFFIXES)
@pytest.mark.parametrize("has_copy", [False, True])
def test_damage_is_warned_of_even_in_a_column_that_is_not_used(captures, tmp_path, sink, has_copy):
    run = shutil.copytree(captures / ("both" if has_copy else sink), tmp_path / "run")
    path, found = extents(run / "node1/pid-101", sink)
    data = bytearray(path.read_bytes())
    data[found[1].offset + found[1].size - 20] ^= 0xFF
    path.write_bytes(data)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sql = "select count(*) from events where name = 'rare' and pid = 101"
        assert hs.open(run).sql(sql).fetchall() == [(9 if has_copy else 5,)]
    is_read = sink == "archive" or not has_copy
    assert [f"batch of {LARGE:,} rows" in str(x.message) for x in caught] == [True] * is_read


def test_a_scan_that_is_given_up_leaves_no_thread(captures):
    assert len(hs.open(captures / "archive").sql("from events limit 9").fetchall()) == 9
    wait_until(lambda: not any("hrrstream-read" in each.name for each in threading.enumerate()))


def test_batches_with_much_text_are_not_read_far_ahead(tmp_path, monkeypatch):
    with CaptureWriter(tmp_path) as writer:
        for number in range(20):
            rows = [span("a", x, 1, args={"text": f"{x:100}"}) for x in range(LARGE)]
            writer.write(batch(rows, process(), writer.collector, number, number * LARGE))
    started, start = [], _loader.ReadAhead.start
    monkeypatch.setattr(_loader.ReadAhead, "start", lambda *x: started.append(1) or start(*x))
    monkeypatch.setattr(_loader, "_BYTES_AHEAD", 1 << 20)
    batches = hs.open(tmp_path)._batches(Scan(frozenset({"name"})))
    ahead = [len(started) - number for number, _ in enumerate(batches)]
    assert len(ahead) == 20 and max(ahead) <= _loader.ReadAhead().threads + 2


def test_a_capture_can_be_opened_and_scanned_at_exit(tmp_path):
    write(tmp_path, [span("a", x, 1) for x in range(LARGE)], batch_rows=LARGE)
    program = f"""
import atexit, threading, hrrstream as hs
@atexit.register
def read():
    print(len([*hs.open({str(tmp_path)!r}).records()]))
    from hrrstream.store.read._scan import Scan
    print(sum(map(len, hs.open({str(tmp_path)!r})._batches(Scan()))))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout.split(), result.stderr) == ([str(LARGE)] * 2, "")


def test_the_quick_reader_of_arrow_buffers_agrees_with_zstd_or_declines(captures):
    path, found = extents(captures / "arrow/node1/pid-101", "arrow")
    data = path.read_bytes()[found[1].offset :][: found[1].size]
    body, chance, taken = 8 + int.from_bytes(data[4:8], "little"), random.Random(4), 0
    for _, places in RecordBatch(arrow_header(), data)._places.values():
        for stored in (data[body + offset :][:size] for offset, size in places if size):
            size, frame = int.from_bytes(stored[:8], "little"), stored[8:]
            taken += len(frame) < size and bool(read_numbers_frame(frame, 0, len(frame), size))
            for attempt in range(100):
                changed = bytearray(frame)
                changed[chance.randrange(min(len(frame), 300))] ^= bool(attempt) << attempt % 8
                if quick := read_numbers_frame(bytes(changed), 0, len(changed), size):
                    assert quick == zstandard.decompress(changed)
    assert taken >= 4
