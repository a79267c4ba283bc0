import re
import subprocess

import pytest
from helpers import ROOT, need_program

FAULTS = "EARLY_COMMIT SKIP_WAIT EARLY_SEAL SKIP_RESET EARLY_COMMITTED_LOAD EARLY_RELEASE"


def errors_found(directory, *macros):
    model = directory / "handoff.pml"
    model.write_bytes((ROOT / "native_ring/tests/handoff.pml").read_bytes())
    subprocess.run([need_program("spin"), *macros, "-a", model.name], cwd=directory, check=True)
    subprocess.run(["cc", "-DSAFETY", "-w", "pan.c", "-o", "pan"], cwd=directory, check=True)
    report = subprocess.run(["./pan"], cwd=directory, capture_output=True, text=True).stdout
    assert "depth too small" not in report
    return int(re.search(r"errors: (\d+)", report)[1])


def test_the_handoff_journals_every_record_once_and_in_order(tmp_path):
    assert errors_found(tmp_path) == 0


@pytest.mark.parametrize("fault", FAULTS.split())
def test_every_step_is_needed(tmp_path, fault):
    assert errors_found(tmp_path, f"-D{fault}") == 1
