"""Takes each safeguard out of a copy of the ring in turn, and checks that its scenario fails.

With arguments, only for those scenarios.
"""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COPY = ROOT / "build" / "mutants"

# The scenario, the file, the safeguard, and what takes its place.
MUTANTS = [
    (
        "waiting_loses_nothing",
        "producer/lanes.cpp",
        "released == writer.generation",
        "true || released",
    ),
    (
        "waiting_loses_nothing",
        "producer/state.hpp",
        "store(commit, release)",
        "store(commit, relaxed)",
    ),
    (
        "waiting_loses_nothing",
        "producer/lanes.cpp",
        "released.load(acquire)",
        "released.load(relaxed)",
    ),
    ("dropping_counts_every_row", "producer/lanes.cpp", "count_lost(writer, cause);", "{}"),
    (
        "dropping_counts_every_row",
        "producer/lanes.cpp",
        "return is_end &&",
        "return false && is_end &&",
    ),
    (
        "a_lost_end_makes_open_spans_uncertain",
        "producer/events.cpp",
        "lost_ends.fetch_add(1,",
        "lost_ends.fetch_add(0,",
    ),
    (
        "a_handler_may_interrupt_an_emit",
        "producer/state.hpp",
        "busy.store(busy,",
        "busy.store(false,",
    ),
    (
        "a_silent_collector_is_waited_for_once",
        "producer/lanes.cpp",
        "dead_heartbeat.store(heartbeat + 1ull",
        "dead_heartbeat.store(0",
    ),
    (
        "lanes_are_recycled_with_their_threads",
        "producer/threads.cpp",
        "give_back(this_thread);",
        "",
    ),
    (
        "garbage_in_a_lane_is_counted_and_passed",
        "drain/decoder.cpp",
        "std::max<uint64_t>(run.rows, 1)",
        "1",
    ),
    (
        "an_end_read_before_its_begin_waits_for_it",
        "drain/decoder.cpp",
        "close_span(record, ts) || forced",
        "close_span(record, ts) || true",
    ),
    (
        "a_retirement_read_early_waits_for_the_rows_that_carry_its_id",
        "drain/decoder.cpp",
        "order.second <= retirements",
        "true",
    ),
    ("a_retired_id_is_never_carried_again", "producer/events.cpp", "id |= kRetired;", ""),
    (
        "a_scoped_span_ended_elsewhere_is_no_longer_a_parent",
        "producer/events.cpp",
        "pop_elsewhere(ended.id);",
        "",
    ),
    (
        "time_follows_the_system_and_never_runs_backwards",
        "drain/clock.cpp",
        "jump ? epoch_ns : reached",
        "epoch_ns",
    ),
    ("killed_before_a_chunk_is_committed", "drain/journal.cpp", "apply(entry);", ""),
    (
        "killed_before_a_copied_half_is_released",
        "drain/ring_reader.cpp",
        "lane.generation = lane.shared->released.load(relaxed);",
        "",
    ),
]


def passes(scenario: str) -> bool:
    build = ["cmake", "--build", COPY / "build", "--target", "ring_tests"]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    test = ["ctest", "--test-dir", COPY / "build", "-R", f"^{scenario}$", "--no-tests=error"]
    return subprocess.run(test, capture_output=True).returncode == 0


def main(scenarios: list[str]) -> int:
    mutants = [mutant for mutant in MUTANTS if not scenarios or mutant[0] in scenarios]
    shutil.copytree(
        ROOT / "native_ring",
        COPY / "native_ring",
        dirs_exist_ok=True,
        copy_function=shutil.copyfile,
    )
    (COPY / "hrrstream" / "sinks").mkdir(parents=True, exist_ok=True)
    options = [
        "-DHRRS_PYTHON=OFF",
        "-DHRRS_TESTS=ON",
        "-DHRRS_SANITIZE=thread",
        "-DCMAKE_BUILD_TYPE=None",
    ]
    configure = ["cmake", "-G", "Ninja", "-S", COPY / "native_ring", "-B", COPY / "build"]
    subprocess.run(
        [*configure, *options, "-DHRRS_TEST_SECONDS=40"], check=True, stdout=subprocess.DEVNULL
    )
    if failing := [name for name in {mutant[0] for mutant in mutants} if not passes(name)]:
        sys.exit(f"these fail with every safeguard in place: {', '.join(failing)}")
    survivors = 0
    for scenario, name, safeguard, replacement in mutants:
        file = COPY / "native_ring" / name
        source = file.read_text()
        if source.count(safeguard) != 1:
            sys.exit(f"{name} does not hold `{safeguard}` exactly once; update MUTANTS")
        file.write_text(source.replace(safeguard, replacement))
        survived = passes(scenario)
        file.write_text(source)
        survivors += survived
        print("SURVIVED" if survived else "caught", scenario, f"without `{safeguard}`", flush=True)
    return min(survivors, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
