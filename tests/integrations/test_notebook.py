"""The notebook of docs/analysis.md in a real kernel, and what it displays in Chromium."""

import contextlib
import os
import re

import pytest
from analysis.captures import HOSTILE, process, span, write
from helpers import blocks, need_module, need_program, wait_until

import hrrstream as hs
from hrrstream.diagnosis import _display


class Kernel:
    def __init__(self, manager, client, directory):
        self.manager, self.client, self.directory = manager, client, directory

    def run(self, cell, status="ok", on_output=lambda: None):
        """Returns the contents of the cell's outputs, by their type."""
        outputs = {"stream": [], "display_data": [], "execute_result": [], "error": []}

        def keep(message):
            outputs.get(message["msg_type"], []).append(message["content"])
            if message["msg_type"] == "stream":
                on_output()

        reply = self.client.execute_interactive(cell, output_hook=keep, stop_on_error=False)
        assert reply["content"]["status"] == status, outputs
        return outputs

    def value(self, expression):
        return eval(self.run(f"print(repr({expression}))")["stream"][0]["text"])

    def spans(self, capture="_capture"):
        sql = "select name from events where kind = 'span' and category = 'user' order by name"
        return [name for (name,) in self.value(f"{capture}.sql({sql!r}).fetchall()")]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    need_module("ipykernel")
    directory = tmp_path_factory.mktemp("notebook")
    sockets = tmp_path_factory.mktemp("k")  # A socket's path has to be short.
    manager = need_module("jupyter_client").KernelManager(transport="ipc", ip=str(sockets / "k"))
    manager.start_kernel(cwd=directory, env=os.environ | {"IPYTHONDIR": str(sockets)})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        kernel = Kernel(manager, client, directory)
        # DuckDB behaves differently in a kernel without ipywidgets.
        kernel.run("import os, sys; sys.modules['ipywidgets'] = None; import hrrstream as hs")
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_manual(kernel):
    """The import alone brings the magic, and loading it as well does no harm."""
    assert kernel.run("%%hrrstream\nimport asyncio\nawait asyncio.sleep(0)")["display_data"]
    outputs = [kernel.run(cell) for cell in blocks("docs/analysis.md", "python")]
    [shown] = outputs[1]["display_data"]
    assert re.match(r"before: 1 process, \d+ events", shown["data"]["text/plain"])
    assert "<iframe" in shown["data"]["text/html"]
    assert "The trace is complete" in shown["data"]["text/html"]  # Though the kernel lives on.
    assert "<iframe" in outputs[2]["execute_result"][0]["data"]["text/html"]
    assert "load" in outputs[3]["execute_result"][0]["data"]["text/plain"]
    assert re.search(r"load\W+3\b", outputs[-1]["execute_result"][0]["data"]["text/plain"])


def test_a_cell_keeps_its_value_and_variables_and_can_be_run_again(kernel):
    cell = "%%hrrstream -o again\nwith hs.span(f'run {(n := n + 1)}'): pass\nn * 7"
    kernel.run("n = 0")
    first = kernel.run(cell)
    assert first["execute_result"][0]["data"]["text/plain"] == "7"
    assert "goes to again-2" in kernel.run(cell)["stream"][0]["text"]
    assert kernel.spans() == ["cell", "run 2"]
    assert kernel.spans("hs.open('again')") == ["cell", "run 1"]


def test_a_cell_may_await(kernel):
    cell = "%%hrrstream\nimport asyncio\nwith hs.span('nap'): await asyncio.sleep(0)\n"
    outputs = kernel.run(cell + "await asyncio.sleep(0, 42)")
    assert outputs["execute_result"][0]["data"]["text/plain"] == "42"
    assert kernel.spans() == ["cell", "nap"]
    assert kernel.run(cell + "1 / 0", "error")["error"][0]["ename"] == "ZeroDivisionError"


def test_children_are_collected_and_the_environment_is_put_back(kernel):
    kernel.run("environment = dict(os.environ)")
    child = "import hrrstream as hs; hs.span('child').__enter__()"
    kernel.run(f'%%hrrstream --trace nvtx\n!{{sys.executable}} -c "{child}"')
    assert kernel.spans() == ["cell", "child"]
    assert kernel.value("dict(os.environ) == environment")


def test_a_cell_that_raises_fails_once_and_shows_its_capture(kernel):
    outputs = kernel.run("%%hrrstream\nwith hs.span('bad'):\n    1 / 0", "error")
    [error], [_] = outputs["error"], outputs["display_data"]
    assert error["ename"] == "ZeroDivisionError"
    assert "line 3" in re.sub(r"\x1b.*?m", "", error["traceback"][-2])
    assert kernel.spans() == ["bad", "cell"]
    assert not kernel.value("hs.enabled()")


def test_an_interrupted_cell(kernel):
    cell = """%%hrrstream
import time
with hs.span("wait"):
    print("waiting", flush=True)
    while True:
        time.sleep(0.01)"""
    outputs = kernel.run(cell, "error", kernel.manager.interrupt_kernel)
    assert outputs["error"][0]["ename"] == "KeyboardInterrupt"
    assert kernel.spans() == ["cell", "wait"]


@pytest.mark.parametrize("line", ["--trace nothing", "--as 1", "-o 'open", "stray"])
def test_bad_options_run_nothing(kernel, line):
    before = os.listdir(kernel.directory)
    outputs = kernel.run(f"%%hrrstream {line}\nprint('ran')", "error")
    assert [x["text"].startswith("UsageError: ") for x in outputs["stream"]] == [True]
    assert os.listdir(kernel.directory) == before


def test_the_status_of_a_running_capture_is_that_of_now(tmp_path):
    with hs.Collector(tmp_path):
        capture = hs.open(tmp_path)
        with hs.span("later"):
            wait_until(lambda: capture.status().select("name").fetchall() == [("later",)])


def test_a_display_is_bounded(tmp_path, monkeypatch):
    streams = [
        (process(n + 1, rank=n), [span(os.urandom(40).hex(), 10 * k, 9) for k in range(20)])
        for n in range(40)
    ]
    run = write(tmp_path, *streams)
    limit = len(hs.open(run)._repr_html_()) - 5000
    monkeypatch.setattr(_display, "_MOST_BYTES", limit)
    shown = hs.open(run)._repr_html_()
    assert "Only 16 of 40 processes" in shown and "<iframe" in shown and len(shown) < limit
    for name in ("_MOST_BYTES", "_MOST_EVENTS"):
        monkeypatch.setattr(_display, name, 100)
        shown = hs.open(run)._repr_html_()
        assert "too large to show here" in shown and "<iframe" not in shown


def test_two_displays_share_a_page_and_cannot_reach_it(tmp_path):
    killed = process(2, rank=1, exit_code=None, signal=9, complete=False)
    streams = (process(1, rank=0), [span("step", 0, 5)]), (killed, [span(HOSTILE, 0, None, id=1)])
    runs = [write(tmp_path / "<img src=x>", *streams), write(tmp_path / "b", [span("b", 0, 5)])]
    notebook = tmp_path / "notebook.html"
    outputs = "".join(hs.open(run)._repr_html_() for run in runs)
    notebook.write_text(f"<meta charset=utf-8><title>mine</title>{outputs}")
    with need_module("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=need_program("chromium"), args=flags)
        with contextlib.closing(browser):
            page, errors = browser.new_page(viewport={"width": 1100, "height": 1600}), []
            page.on("pageerror", errors.append)
            page.goto(notebook.as_uri())
            assert "crash: rank 1" in page.inner_text("body")
            frames = page.main_frame.child_frames
            assert len(frames) == 2
            for frame in frames:
                frame.locator("#range", has_text="of").wait_for(state="attached")
                reach = (
                    "() => { try { parent.document.title } catch (error) { return error.name } }"
                )
                assert frame.evaluate(reach) == "SecurityError"
                assert frame.evaluate("document.baseURI") == "about:srcdoc"
            assert (page.title(), page.locator("img").count(), errors) == ("mine", 0, [])
