import random
import signal

import pytest

SIGNALS = {
    "kill": signal.SIGKILL,
    "segv": signal.SIGSEGV,
    "overflow": signal.SIGSEGV,
    "abort": signal.SIGABRT,
    "_exit": None,
}
DELAYS = random.Random(1)
CASES = [(how, "idle") for how in SIGNALS]
CASES += [
    (how, DELAYS.randrange(3000)) for how in ("kill", "kill", "kill", "segv", "abort", "_exit")
]


@pytest.mark.parametrize(("how", "when"), CASES)
def test_every_event_whose_call_returned_survives(program, capture, tmp_path, how, when):
    progress = tmp_path / "progress"
    command = [*program("deaths.cpp"), how, when, progress]
    _, rows, [process] = capture(command, status=128 + SIGNALS[how] if SIGNALS[how] else 3)

    returned = int.from_bytes(progress.read_bytes(), "little")
    marks = [(row.args["n"], row.args["twice"]) for row in rows if row.name == "mark"]
    assert len(marks) in (returned, returned + 1)  # One may be written and not yet counted.
    assert marks == [(n, 2 * n) for n in range(len(marks))]
    outer, inner = (row for row in rows if row.kind == "span")
    assert (outer.name, outer.dur, inner.dur, inner.parent) == ("outer", None, None, outer.id)
    assert inner.args == {"where": "here"}
    assert (process.complete, process.lost, process.signal) == (False, 0, SIGNALS[how])
