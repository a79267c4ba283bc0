import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT, blocks, c_program, cli

import hrrstream as hs
from hrrstream.cli._main import VERBS, build_parser

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("verb", VERBS)
def test_the_command_reference_is_current(verb):
    # Words are compared as sets, because each Python lays help out in its own way.
    def words(text):
        return set(re.findall(r"\w+", text))

    [written] = [
        text
        for text in blocks("docs/commands.md", "text")
        if text.startswith(f"usage: hrrstream {verb} ")
    ]
    assert words(written) == words(build_parser(verb).format_help()), "run `make format`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize(
    ("language", "names"), [("cpp", {"step", "saved", "queue_depth"}), ("c", {"request"})]
)
def test_the_c_examples(tmp_path, language, names):
    command = c_program(tmp_path, blocks("docs/c-api.md", language)[0], f"job.{language}")
    cli("capture", "-o", tmp_path / "run", "--", *command)
    assert {
        row.name for row in hs.open(tmp_path / "run").records() if row.category == "user"
    } == names


def test_the_guide(tmp_path):
    """Runs its program, and each of its commands that needs no running job."""
    (tmp_path / "job.py").write_text(blocks("docs/guide.md", "python")[0])
    script = "".join(blocks("docs/guide.md", "sh"))
    script = f"PATH={os.path.dirname(sys.executable)}:$PATH\n{script}"
    shown = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    assert "load" in shown.stdout
    assert (tmp_path / "report.html").stat().st_size and (tmp_path / "run.pftrace").stat().st_size
