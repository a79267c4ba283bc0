"""LTTng-UST as a peer: blocking, so that it too loses nothing."""

import contextlib
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.harness import PROGRAMS, Unavailable, compile_program, need_program, output_of

_NOBODY = 65534


class Lttng:
    def __init__(self, home: Path, program: Path) -> None:
        self._home = home
        self._program = program
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "LTTNG_HOME": str(home)}
        self.env |= {"LTTNG_UST_ALLOW_BLOCKING": "1", "LTTNG_UST_REGISTER_TIMEOUT": "-1"}
        # As root, the session daemon would take over the machine's own.
        drop = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
        self.prefix = drop if os.geteuid() == 0 else []

    def command(self, words: str) -> str:
        return output_of([*self.prefix, "lttng", "--no-sessiond", *words.split()], self.env)

    def record(
        self, events: int, threads: int = 1, mode: str = "marks"
    ) -> tuple[Path, dict[str, float]]:
        """Runs the workload. Gives the trace, and the program's figures with `end_ns` added."""
        trace = self._home / f"trace-{time.monotonic_ns()}"
        self.command(f"create s --output={trace}")
        self.command("enable-channel -u c --subbuf-size=4M --num-subbuf=4 --blocking-timeout=inf")
        self.command("enable-event -u -c c peer:*")
        self.command("start")
        program = [*self.prefix, str(self._program), mode, str(events), str(threads)]
        figures = json.loads(output_of(program, self.env))
        self.command("stop")
        figures["end_ns"] = time.time_ns()
        self.command("destroy")
        return trace, figures


def count_events(trace: Path) -> int:
    """Decodes a whole trace with babeltrace2."""
    counter = ["-c", "sink.utils.counter", "-p", "step=+0"]
    counts = re.search(r"(\d+) Event message", output_of(["babeltrace2", trace, *counter]))
    return int(counts[1]) if counts else 0


@contextlib.contextmanager
def session_daemon(directory: Path) -> Iterator[Lttng]:
    for name in ("lttng", "lttng-sessiond", "babeltrace2"):
        need_program(name)
    home = directory / "lttng"
    home.mkdir()
    if os.geteuid() == 0:
        directory.chmod(0o755)
        os.chown(home, _NOBODY, _NOBODY)
    # The program uses nothing of hrrstream's here, and that user may be unable to read it.
    flags = ["-DWITH_LTTNG", f"-I{PROGRAMS}", "-llttng-ust", "-ldl"]
    try:
        program = compile_program(PROGRAMS / "events.cpp", home / "events", *flags, link=False)
    except RuntimeError as error:
        raise Unavailable("needs the LTTng-UST headers (liblttng-ust-dev)") from error
    lttng = Lttng(home, program)
    with subprocess.Popen(
        [*lttng.prefix, "lttng-sessiond", "--no-kernel", "-q"], env=lttng.env
    ) as daemon:
        try:
            while daemon.poll() is None:
                with contextlib.suppress(RuntimeError):
                    lttng.command("list")
                    break
                time.sleep(0.05)
            yield lttng
        finally:
            daemon.terminate()
