"""A collector in a process of its own, which outlives the process that it collects."""

import json
import os
import signal
import subprocess
import sys
import time

import hrrstream as hs

_EXIT_SECONDS = 5
_STOP = b"stop\n"


class Companion:
    """Stops when told to, or after this process has ended, however that happens."""

    def __init__(self, output: str, sinks: list[str]) -> None:
        command = [sys.executable, "-m", __name__, output, *sinks]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )

    def env(self) -> dict[str, str]:
        """Waits for the collector to start."""
        assert self._process.stdout
        answer: dict[str, str] = json.loads(self._process.stdout.readline() or "{}")
        if "HRRSTREAM_BUFFERS" not in answer:
            raise hs.Error(answer.get("error", "its collector did not start; its stderr says why"))
        return answer

    def stop(self) -> None:
        self._process.communicate(_STOP)

    def stop_at_exit(self) -> None:
        """Keeps the pipe open for as long as this process lives, past the interpreter's end."""
        assert self._process.stdin
        os.dup(self._process.stdin.fileno())


def _collect(output: str, *sinks: str) -> None:
    parent = os.getppid()
    # A batch system signals a whole job at once, and the parent's end is still to be recorded.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        with hs.Collector(output, sinks, own_process=False, append=True) as collector:
            print(json.dumps(collector.env), flush=True)
            if sys.stdin.buffer.readline() != _STOP:
                deadline = time.monotonic() + _EXIT_SECONDS
                while os.getppid() == parent and time.monotonic() < deadline:
                    time.sleep(0.01)
    except hs.Error as error:
        print(json.dumps({"error": str(error)}), flush=True)


if __name__ == "__main__":
    _collect(*sys.argv[1:])
