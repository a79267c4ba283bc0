"""The report, in Chromium."""

import math
import re
import signal
import subprocess

import pytest
from analysis.browsing import PHONE, QUIET, opened, report_of, selection
from analysis.captures import HOSTILE, SECOND, T0, json_rows, kernel, process, row, span, write
from diagnosis.simulated import MS, saved, train, world
from helpers import HRRSTREAM, cli, need_module, need_program, python_program, wait_until

from hrrstream.analysis.report import _drawing
from hrrstream.analysis.report._report import render_report
from hrrstream.diagnosis._report import analyse

GEMM = f"void gemm<{', '.join(f'Tile{n}' for n in range(200))}>"


@pytest.fixture(scope="module")
def browser():
    with need_module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need_program("chromium"), args=QUIET)


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    def rank(number):
        rows = [
            span("warmup", 0, SECOND, args={"attempt": 3}),
            kernel("gemm", 0, SECOND),
            *(row("counter", "loss", n * SECOND, value=8.0 - n) for n in range(3)),
            span("load_batch" if number == 2 else "allreduce", 2 * SECOND, None, args={"step": 17}),
            span("python", 0, 10 * SECOND, category="process"),
        ]
        lost = 5 * (number == 3)
        ending = {"exit_code": None, "signal": 15 if number else 9, "end_ts": T0 + 10 * SECOND}
        owner = process(number + 1, rank=number, world_size=5, lost=lost, complete=False, **ending)
        return owner, [row("loss", "full", 0, value=5.0)] * bool(lost) + rows

    return report_of(write(tmp_path_factory.mktemp("hung"), *map(rank, range(4))))


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    """The GPU lags, so that the call above a kernel is the next kernel's launch."""
    rows = [span("forward", 0, 1000, id=1, args={"note": "x" * 2000 + "end", "big": 2**63 + 1})]
    for n, name in enumerate([GEMM, GEMM + "_epilogue", GEMM]):
        rows += [
            span(f"launch{n}", 300 * n + 10, 100, id=10 + n, parent=1),
            kernel(name, 300 * n + 310, 100 + n, id=20 + n, parent=10 + n, args={"grid": [n, 1]}),
        ]
    rows += [span(f"op{n}", 1000 + n, n + 1, tid=2) for n in range(30)]
    served = [span("serve", 500, 100, id=1, parent=1, parent_process=1)]
    served += [row("link", "link", 500, id=1, parent=x, parent_process=1) for x in (11, 99)]
    return report_of(write(tmp_path_factory.mktemp("launched"), rows, served))


def test_the_headline_names_the_stuck_rank_and_leads_to_its_span(browser, hung):
    with opened(browser, hung) as reader:
        headline, outcome = reader.text("#outcome h2"), reader.text("#outcome")
        assert headline.startswith("hang") and "rank 2" in headline and "rank 0" not in headline
        assert "3 processes killed by SIGTERM, 1 process killed by SIGKILL" in outcome
        assert "rank 4 of 5 is missing" in outcome and "5 of " in outcome
        assert "load_batch step=17 for 8 s" in reader.text("#processes tbody tr")
        assert "warmup" in reader.text("#spans") and "gemm" in reader.text("#kernels")
        assert "100.0%" in reader.text("#gpus") and "full (5)" in reader.text("#losses")

        reader.locator("#outcome [data-finding]").first.click()
        assert "rank 2 never left\nload_batch" in reader.text("#panel")
        start, end = reader.shown()
        assert start < 2 * SECOND < end < 5 * SECOND
        assert "not ended after 8 s" in reader.follow("load_batch")


def test_the_mouse_explains_zooms_pans_and_folds(browser, hung):
    with opened(browser, hung) as reader:
        assert reader.pixel(reader.spot("warmup", 0.3 * SECOND))[3] == 255
        assert reader.pixel(reader.spot("warmup", 1.3 * SECOND))[3] == 0
        assert reader.tip(reader.spot("warmup")).split("\n")[::2] == ["warmup", "attempt=3"]
        assert reader.tip(reader.spot("warmup", 1.5 * SECOND)) is None

        reader.mouse.dblclick(*reader.spot("warmup"))
        assert reader.text("#range") == "1.1 s of 10 s" and reader.text("#tip") is None
        x, y = reader.spot("warmup", 0.9 * SECOND)
        reader.mouse.move(x, y)
        reader.mouse.down()
        reader.mouse.move(x - 500, y)
        reader.mouse.up()
        assert reader.shown()[0] > 0.4 * SECOND and reader.tip((x, y)) is None
        reader.locator("#zoom-all").click()
        assert reader.text("#range") == "10 s of 10 s"

        x, y = reader.spot("gemm")  # The first row, under the heading of the rank that is blamed.
        assert reader.tip((x, y - 25)).startswith("rank 2")
        reader.click((x, y - 25))
        assert reader.tip((x, y)).startswith("rank 0")


def test_a_kernel_leads_to_its_launch_and_a_span_to_its_kernels(browser, launched):
    with opened(browser, launched) as reader:
        assert reader.spot(GEMM)[1] < reader.spot("forward")[1]
        panel = reader.click(reader.spot(GEMM))
        assert GEMM in panel and "Launched by\nlaunch0\n300 ns earlier" in panel
        assert "grid\n[0,1]" in panel and "Launched within\nforward" in panel
        assert "Launched 1 kernel or copy: 100 ns" in reader.follow("launch0")
        panel = reader.follow("forward")
        assert "Launched 3 kernels and copies: 303 ns" in panel
        assert "x" * 2000 + "end" in panel and str(2**63 + 1) in panel
        assert "Parent\nforward\npid 101" in reader.follow("serve")


def test_a_link_leads_both_ways(browser, launched):
    with opened(browser, launched) as reader:
        assert re.search(
            r"Links to\s+launch1.*not drawn", reader.click(reader.spot("serve")), re.S | re.I
        )
        assert re.search(r"Linked from\s+serve", reader.follow("launch1"), re.I)


def test_processes_without_steps_get_no_heat_map(browser, tmp_path):
    rows = [span("work", n * MS, MS // 2) for n in range(50)]
    with opened(browser, report_of(write(tmp_path, rows, rows, rows))) as reader:
        assert reader.text(".heat") is None


def test_a_span_that_outlasts_the_call_that_opened_it_stays_under_its_caller(browser, tmp_path):
    rows = [span("main", 0, 1000, id=1), span("enter", 5, 10), span("annotation", 10, 500, id=2)]
    rows += [span("inner", 100, 100, parent=2), span("rival", 400, 300)]
    rows += [span(f"later{depth}", 800 + depth, 100 - 2 * depth) for depth in range(6)]
    with opened(browser, report_of(write(tmp_path, rows))) as reader:
        levels = {x["name"]: reader.spot(x["name"])[1] for x in rows}
        assert (levels["annotation"], levels["inner"]) == (levels["later1"], levels["later2"])
        assert all(reader.tip(reader.spot(name)).startswith(name) for name in levels)


def test_find_counts_steps_and_takes_names_fields_and_processes(browser, launched):
    with opened(browser, launched) as reader:
        assert reader.find(GEMM) == "1 of 3"
        assert "_epilogue" in reader.press("Enter") and reader.text("#matches") == "2 of 3"
        assert "[2,1]" in reader.press("Shift+Enter", "Shift+Enter")
        assert reader.find("GRID=[1,") == "1 of 1" and reader.text("#unsearched") is None
        assert reader.find("pid 102") == "1 of 1" and "exited" in reader.text("#panel")
        assert reader.find("nosuch") == "no match" and reader.locator("#next").is_disabled()


def test_tables_open_sort_and_lead_to_the_timeline(browser, launched):
    with opened(browser, launched) as reader:
        names = reader.locator("#spans td.name:visible")
        assert names.count() == 10
        reader.locator("#spans").get_by_role("button", name="total").click()
        reader.locator("#spans").get_by_role("button", name="total").click()
        assert names.all_inner_texts() == [f"op{n}" for n in range(10)]
        reader.locator("#spans").get_by_role("button", name="Show all 35").click()
        assert names.count() == 35 and names.last.inner_text() == "forward"

        reader.locator("#kernels td.name").first.click()
        assert reader.text("#matches") == "1 of 2" and "[0,1]" in reader.text("#panel")
        reader.locator("#kernels [data-longest]").first.click()
        assert reader.text("#matches") == "2 of 2" and "102 ns" in reader.text("#panel")


def test_the_keyboard_alone_reads_spans_and_counters_in_a_sandboxed_frame(browser, hung):
    with opened(browser, hung, framed=True, color_scheme="dark") as reader:
        reader.locator("#zoom-all").focus()
        assert reader.press("Tab", "ArrowDown").startswith("gemm")
        reader.press("ArrowDown")
        assert reader.press("ArrowRight").startswith("load_batch")
        assert "attempt\n3" in reader.press("ArrowLeft", "Enter")
        assert reader.text("#range") == "1.1 s of 10 s"
        assert reader.press("0", "w", "PageDown").startswith("rank 0")
        assert reader.text("#range") == "5 s of 10 s" and reader.press("Escape") is None
        reader.press("Tab", "Tab", "Tab", "Tab", "Enter", "Tab", "0")
        assert reader.text("#legend [aria-pressed=true]") == "rank 3"
        assert "rank 3 (pid 104)\n7" in reader.press("ArrowRight", "ArrowRight")
        assert reader.press("/", "w", "a", "r", "m", "Enter").startswith("warmup")
        assert reader.text("#matches") == "1 of 4"


def test_fingers_tap_and_pinch_on_a_narrow_screen(browser, hung):
    with opened(browser, hung, PHONE) as reader:
        assert reader.frame.evaluate("document.documentElement.scrollWidth") == 390
        assert reader.spot("warmup", 10 * SECOND)[0] - reader.spot("warmup", 0)[0] > 330
        reader.page.touchscreen.tap(*reader.plot_spot(2.5 * SECOND))
        assert "rank 3 (pid 104)\n6" in reader.text("#panel")
        reader.page.touchscreen.tap(*reader.spot("warmup"))
        assert "attempt\n3" in reader.text("#panel") and reader.text("#tip") is None

        y = reader.spot("warmup")[1]
        session = reader.page.context.new_cdp_session(reader.page)
        for kind, reach in [("Start", 30), ("Move", 60), ("Move", 120), ("End", 0)]:
            points = [{"x": 195 + way * reach, "y": y} for way in (-1, 1) if reach]
            session.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points}
            )
        assert reader.text("#range") == "2.5 s of 10 s"


def test_find_misses_nothing_among_spans_that_share_blocks(browser, tmp_path):
    rows = []
    for n in range(10_000):
        name = "retry" if n % 500 == 7 else f"tick{n % 3}"
        rows.append(span(name, 100 * n, 90 if n == 4000 else 50, id=n + 1, args={"n": n}))
    rows += [kernel("gemm", SECOND // 1000, 10**6, parent=5001)]
    rows += [span("deep", depth, 1000 - 2 * depth, tid=2) for depth in range(100)]
    report = render_report(selection(write(tmp_path, rows)), "run", analyse, 1000)
    assert len(re.search('id="data".*', report)[0]) < 20_000
    with opened(browser, report) as reader:
        assert "events, such as tick" in reader.tip(reader.spot("retry", 225_000))
        assert "may be drawn as one block" in reader.text("#detail")
        assert "Launched by\ntick2" in reader.click(reader.spot("gemm"))
        assert "start\n500.000 us" in reader.follow("tick2")
        assert reader.find("retry") == "1 of 20" and "n\n507" in reader.press("Enter")
        assert re.fullmatch(r"1(–\d+)? of 9,980", reader.find("tick"))
        assert reader.find("deep") == "1 of 100" and "too deep" in reader.press("Shift+Enter")
        assert reader.find("n=8") == "no match"
        assert "Not searched: the fields of 9," in reader.text("#unsearched")
        reader.locator("#spans tr", has_text="tick1").locator("[data-longest]").click()
        assert "n\n4000" in reader.text("#panel")


def test_what_did_not_fit_is_said_with_a_command_that_has_it(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(_drawing, "_MOST_PROCESSES", 1)
    rows = [span(f"job{n}", 100 * n, 99 - n, args={"text": f"{n}:" * 500}) for n in range(50)]
    run = write(tmp_path / "run", rows, [span("job", 0, 1)])
    with opened(browser, render_report(selection(run), "run", analyse, 100)) as reader:
        assert "0:0:0:" in reader.click(reader.spot("job0"))
        assert reader.find("job49") == "1 of 1" and "no room" in reader.text("#panel")
        assert "1 process that is not drawn" in reader.text("#unsearched")
        options = reader.text("#panel code").split()
    with opened(browser, cli("report", run, *options, "-o", "-").stdout) as reader:
        assert "49:49:49:" in reader.click(reader.spot("job49"))


def test_counters_read_true(browser, tmp_path):
    values = [{300: 9999.0, 600: math.nan}.get(n, float(n % 7)) for n in range(1000)]
    first = [row("counter", "depth", n * MS, value=value) for n, value in enumerate(values)]
    brief = process(2, end_ts=T0 + 100 * MS), [row("counter", "depth", 0, value=123456.0)]
    sizes = process(3, end_ts=T0 + SECOND), [row("counter", "used_bytes", 0, value=16.0 * 2**30)]
    with opened(browser, report_of(write(tmp_path, first, brief, sizes))) as reader:
        for n in (0, 77, 300, 512, 600, 998):
            lines = reader.tip(reader.plot_spot((n + 0.5) * MS)).split("\n")
            expected = "NaN" if n == 600 else f"{values[n]:,.0f}"
            assert f"pid 101: {expected}" in [line.partition(";")[0] for line in lines]
            assert f"pid 102: {'123,456' if n < 100 else 'the process has ended'}" in lines
        plot = reader.locator("#plots canvas").first
        assert plot.get_attribute("aria-description") == "0 to 123,456"
        reader.press("w")
        assert plot.get_attribute("aria-description") == "0 to 9,999"
        assert "up to 9,999 nearby" in reader.tip(reader.plot_spot(301.2 * MS))
        reader.locator("#plots canvas").last.hover()
        assert "pid 103: 16 GiB (17,179,869,184)" in reader.text("#tip")


def test_crowded_readings_give_their_range_and_every_rank_can_be_read(browser, tmp_path):
    crowded = [row("counter", "x", n, value=-5.0 if n == 5000 else 1.0) for n in range(10_000)]
    ranks = [
        (process(n + 2, rank=n, end_ts=T0 + 10_000), [row("counter", "x", 0, value=100.0 + n)])
        for n in range(24)
    ]
    with opened(browser, report_of(write(tmp_path, crowded, *ranks))) as reader:
        assert reader.locator("#legend button").count() == 25
        reader.press(*"wwwwwww")
        panel = reader.click(reader.plot_spot(5002))
        assert "-5 to 1 in 8 readings" in panel
        assert all(f"rank {n} (pid {102 + n})\n{100 + n}" in panel for n in range(24))


def test_a_window_keeps_true_times_and_earlier_readings(browser, tmp_path):
    rows = [row("counter", "lr", n * MS, value=n / 8) for n in range(3)]
    rows += [span("long", 440 * MS, 32_600_000), span("late", 900 * MS, MS)]
    with opened(
        browser, report_of(write(tmp_path, rows, batch_rows=1), start=450 * MS, end=460 * MS)
    ) as reader:
        assert "10 ms from 450 ms on" in reader.text("#scope")
        assert "32.6 ms, at 440.00" in reader.tip(reader.spot("long", 5 * MS))
        assert re.fullmatch(
            r"lr at 455\.\d+ ms\npid 101: 0.25", reader.tip(reader.plot_spot(5.5 * MS))
        )


def test_one_straggler_among_many_shows_in_the_heat_map(browser, tmp_path):
    def work(rank, step):
        return {"forward": 60} if rank == 97 and step >= 2 else {}

    with opened(browser, report_of(saved(tmp_path, train(world(150), 8, work)))) as reader:
        assert "rank 97 keeps the others waiting" in reader.text("#outcome h2")
        assert "slowest of 3 ranks" in reader.text("#steps")
        canvas = reader.locator("#steps canvas")
        red_lines = """(canvas, x) => [...Array(canvas.height).keys()].filter((y) => {
            const [red, green, , alpha] = canvas.getContext("2d").getImageData(x, y, 1, 1).data;
            return alpha && red - green > 40;
        })"""
        assert canvas.evaluate(red_lines, 200) == []
        lines = canvas.evaluate(red_lines, 600)
        assert 4 <= len(lines) <= 6

        canvas.press("ArrowDown")
        assert reader.text(".readout").startswith("rank 97 ")
        canvas.press("ArrowDown")
        assert reader.text(".readout").startswith("rank 98 ")
        canvas.click(position={"x": 600, "y": lines[0]})
        assert re.match(r"rank 97 \(pid 198\), step 4\n.*ms more than", reader.text("#panel"), re.S)
        assert reader.press("ArrowDown").startswith("step\n")
        assert "step\n4" in reader.text("#panel") and "rank 97" in reader.text("#panel")


def test_a_rank_that_lost_events_is_left_out_of_the_heat_map(browser, tmp_path):
    ranks = train(world(3), 6)
    ranks[1].about["lost"] = 4
    with opened(browser, report_of(saved(tmp_path, ranks))) as reader:
        assert re.search("Left out.*: rank 1", reader.text("#steps"))


def test_names_stay_text(browser, tmp_path):
    name = f"\u202e{HOSTILE}"
    owner = process(1, host="<b>", command=["job", name], threads={1: name}, exit_code=1, lost=1)
    rows = [
        span(name, 0, 100, category=name, args={name: name}),
        span(name, 90, None, args={name: name}, track=name),
        *(span(f"{name}{n}", 100, 1, tid=3) for n in range(12)),
        kernel(name, 0, 1, device="<img>"),
        row("counter", name, 0, value=math.nan),
        row("loss", name, 0, value=1.0, tid=2),
    ]
    with opened(browser, report_of(write(tmp_path / "<img>", (owner, rows)))) as reader:
        reader.locator("#spans .opener").click()
        reader.locator("#spans td.name").first.click()
        assert reader.text("#matches") == "1 of 1"
        sections = "header", "#processes", "#counters", "#spans", "#kernels", "#losses", "#panel"
        for section in sections:
            shown = reader.text(section)
            assert "\\u202e=1+1 <img src=x" in shown and "\u202e" not in shown
        assert "NaN or infinite readings, marked in red: 1" in reader.text("#plots")
        assert reader.locator("img, b").count() == 0 and reader.page.title() == "<img> · hrrstream"


def test_a_span_that_never_ended_stops_where_its_process_died(browser, tmp_path):
    died = process(1, rank=0, exit_code=None, signal=9, complete=False, end_ts=T0 + 50)
    run = write(tmp_path, (died, [span("stuck", 0, None)]), [span("step", 0, 100)])
    with opened(browser, report_of(run)) as reader:
        assert "not ended after 50 ns" in reader.tip(reader.spot("stuck", 25))
        assert reader.tip(reader.spot("stuck", 75)) is None


@pytest.mark.parametrize("wanted", [{"ranks": (7,)}, {"names": ("nosuch",)}], ids=["rank", "name"])
def test_an_empty_selection_says_so(browser, tmp_path, wanted):
    with opened(browser, report_of(write(tmp_path, [span("step", 0, 5)]), **wanted)) as reader:
        assert re.fullmatch(r"Nothing matched.*(rank 7|name nosuch)\.", reader.text("#scope"))
        assert reader.text("#outcome") == "The job finished" and reader.text("#timeline") is None
        assert "No event was lost" in reader.text("#losses")


def test_a_real_job_that_hangs_is_reported_while_it_runs_and_after(browser, tmp_path):
    job = python_program(
        tmp_path,
        """
        import time
        import hrrstream as hs
        with hs.external_id("r"), hs.span("step"):
            with hs.span("forward"):
                pass
            with hs.span("load_batch", shard=4):
                time.sleep(600)
        """,
    )
    run = tmp_path / "run"
    with subprocess.Popen([*HRRSTREAM, "capture", "-o", run, "--", *job]) as capture:
        try:
            wait_until(
                lambda: "load_batch" in cli("show", run, "--external", "r", status=None).stdout
            )
            assert "forward" in [row["name"] for row in json_rows("summary", run)]
            with opened(browser, report_of(run)) as reader:
                assert reader.text("#outcome").startswith("Still running")
                assert "step › load_batch shard=4" in reader.text("#processes")
        finally:
            capture.send_signal(signal.SIGTERM)
    with opened(browser, cli("report", run, "-o", "-").stdout) as reader:
        assert "killed by SIGTERM" in reader.text("#outcome")
        assert reader.find("load_batch") == "1 of 1" and "Parent\nstep" in reader.text("#panel")
