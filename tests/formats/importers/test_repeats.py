"""Neither the models of repeated events nor the size of the scratch cache may change a capture."""

import random
import warnings

import pytest
from importing import load

from hrrstream import CaptureWarning
from hrrstream.formats.importers import _stage
from hrrstream.formats.importers.chrome._reader import ChromeReader
from hrrstream.formats.importers.chrome._repeats import Repeats

# All of these are JSON text. The first few of each list are the usual ones.
TIMES = ["#", "#.125", "#.0005", "#.0015", "#.00050001", "0", "-#", "#e1", '"#"', "null", "1" * 17]
IDS = ["#", "#", "#", "0", "-#", "#.0", '"#"', '"0x#"', "null", str(2**63), "true"]
VALUES = [
    *("#", "-#00", "#.5", '"é#"', '[[#, 2], [], {"a": null}]', "false", "-0", "-0.0", "1e-3"),
    *("1e999", "NaN", "inf", str(2**63), str(2**64), str(-(2**40)), f'"{"x" * 300}"', '"\t"'),
    *(r'"\"\\\n\u00e9\ud83d\ude00"', r'"\ud800"', '{"a": 1, "a": #}', str(list(range(20)))),
    "[" * 70 + "]" * 70,
]
MEMBERS = {
    "ph": [f'"{phase}"' for phase in "XXXXXXsfsftiBECn"],
    "cat": ['"cpu_op"', '"kernel"', '"cuda_runtime"', '"ac2g"', '"ac2g"', '"cuda_sync"', "null"],
    "name": ['"a"', '"hipLaunch"', r'"b.py(1): \t"', "7"],
    "pid": ["1", "1", "2", '"Spans"'],
    "tid": ["1", '"1"', '"stream 7"'],
    "ts": TIMES,
    "dur": TIMES,
}
RARER_MEMBERS = {
    "id": IDS,
    "tts": VALUES,
    "bp": ['"e"'],
    "s": ['"t"', '"g"'],
    "id2": ['{"local":1}'],
}
ARGS = {
    "correlation": IDS,
    "stream": ["7", "8"],
    "device": ["0", '"1"'],
    "Collective name": ['"allreduce"', '"other"'],
    "Process Group Name": ['"0"', "null"],
    **dict.fromkeys(["dims", "Seq", "id", "s", "event_s", r"d\u0069ms"], VALUES),
}


def odd_trace(seed, events=1000):
    """Events of a few dozen forms. Those of a form mostly differ only in their numbers."""
    rng = random.Random(seed)

    def some(choices, share):
        usual = rng.choice([3, 3, 7])
        return [(key, values, rng.choice(values[:usual])) for key, values in choices if share()]

    def form():
        members = some(MEMBERS.items(), lambda: rng.random() < 0.98)
        members += some(RARER_MEMBERS.items(), lambda: rng.random() < 0.25)
        if rng.random() < 0.3:
            members[0] = ("ph", MEMBERS["ph"], rng.choice(MEMBERS["ph"]))
        if rng.random() < 0.2:
            arrow = {
                "ph": ['"s"', '"f"'],
                "cat": ['"ac2g"', '"fwdbwd"'],
                "ts": TIMES,
                "id": IDS,
                "pid": ["1"],
            }
            return some((RARER_MEMBERS | arrow).items(), lambda: rng.random() < 0.8), []
        return members, some(ARGS.items(), lambda: rng.random() < 0.3)

    def spelled(members):
        for key, values, usual in members:
            value = usual if rng.random() < 0.95 else rng.choice(values)
            yield f'"{key}": {value}'.replace("#", str(rng.randrange(1, 300)))

    def text(members, args):
        inner = [f'"args": {{{", ".join(spelled(args))}}}'] if args else []
        return f"{{{', '.join([*spelled(members), *inner])}}}"

    forms = [form() for _ in range(30)]
    return "[" + ",\n".join(text(*rng.choice(forms)) for _ in range(events)) + "]"


def everything_in(directory, text):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        result = load(directory, text)
    said = [str(warning.message).partition(": ")[2] for warning in warned]
    return list(map(repr, result.records)), result.processes, result.notes, said


@pytest.mark.parametrize("seed", range(5))
def test_repeats_give_what_the_rules_give(tmp_path, monkeypatch, seed):
    text, read_by_rules = odd_trace(seed), []
    add = ChromeReader.add
    monkeypatch.setattr(ChromeReader, "add", lambda *x: (read_by_rules.append(1), add(*x)))
    with_models = everything_in(tmp_path, text)
    assert len(read_by_rules) < 900  # The other events of the 1,000 had models.
    monkeypatch.setattr(Repeats, "learn", lambda self, event: None)
    assert with_models == everything_in(tmp_path, text)


def test_a_repeat_takes_a_backslash_as_its_writer_meant_it(tmp_path):
    paths = [r"a\\n", r"c:\dir", r"a\new", r"b\tools"]
    events = (f'{{"ph": "i", "ts": {n}, "args": {{"path": "{x}"}}}}' for n, x in enumerate(paths))
    with pytest.warns(CaptureWarning, match="backslashes are not escaped"):
        records = load(tmp_path, f"[{','.join(events)},{{}}]").records
    assert [record.args["path"] for record in records] == [r"a\n", *paths[1:]]


def test_events_that_outgrow_the_cache_are_sorted_on_disk(tmp_path, monkeypatch):
    text = odd_trace(0, events=4000)
    in_memory = everything_in(tmp_path, text)
    monkeypatch.setattr(_stage, "_CACHE_BYTES_PER_FILE", 1000)
    assert everything_in(tmp_path, text) == in_memory
