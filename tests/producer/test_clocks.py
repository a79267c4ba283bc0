import json
import time

import pytest
from helpers import python_program, unshare

JOB = """
    import time, hrrstream as hs
    for _ in range(2000):
        before = time.time_ns()
        with hs.span("span") as span:
            time.sleep(0.0001)
            span.set(before=before, inside=time.time_ns())
        hs.mark("after", now=time.time_ns())
"""
CLOCK_SOURCE = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
MILLISECOND = 10**6


@pytest.mark.parametrize("clock", ["the machine's", "kvm-clock"])
def test_times_agree_with_the_system_whatever_its_clock_source(capture, tmp_path, clock):
    command = python_program(tmp_path, JOB)
    if clock == "kvm-clock":
        (tmp_path / "source").write_text("kvm-clock\n")
        script = f'mount --bind "$0" {CLOCK_SOURCE} && exec "$@"'
        command = [*unshare("--mount"), "sh", "-c", script, tmp_path / "source", *command]
    started = time.time_ns()
    _, rows, _ = capture(command)

    assert len(rows) == 4000
    for span, mark in zip(rows[::2], rows[1::2], strict=True):
        end = span.ts + span.dur
        assert span.args["before"] - MILLISECOND < span.ts < span.args["inside"] + MILLISECOND
        assert span.args["inside"] - MILLISECOND < end < mark.args["now"] + MILLISECOND
        assert span.ts <= end <= mark.ts

    [record] = tmp_path.glob("run/*/collector-*.json")
    ticks, times = zip(*json.loads(record.read_text())["calibration"], strict=True)
    assert list(ticks) == sorted(ticks) and list(times) == sorted(times)
    assert started < times[0] and times[-1] < time.time_ns()
