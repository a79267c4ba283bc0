import signal
import subprocess
import time

from helpers import HRRSTREAM, python_program, wait_until

import hrrstream as hs


def test_a_capture_with_no_command_goes_on_after_being_suspended(tmp_path):
    output = tmp_path / "run"
    job = python_program(tmp_path, "import hrrstream as hs; hs.mark('after'); assert hs.flush(60)")
    with subprocess.Popen([*HRRSTREAM, "capture", "-o", output], stderr=subprocess.PIPE) as capture:
        try:
            assert b"HRRSTREAM_CAPTURE=" in capture.stderr.readline()
            wait_until(lambda: list(output.glob("*/.buffers")))
            for _ in range(3):
                capture.send_signal(signal.SIGSTOP)
                time.sleep(0.2)  # The fault needs a stop that outlasts the wait for signals.
                capture.send_signal(signal.SIGCONT)
                subprocess.run(job, env={"HRRSTREAM_CAPTURE": str(output)}, check=True)
        finally:
            capture.send_signal(signal.SIGINT)
    assert capture.returncode == 0
    assert [row.name for row in hs.open(output).records()].count("after") == 3
