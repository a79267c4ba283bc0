import re
import runpy
import shlex

import pytest
from helpers import ROOT, blocks, c_program, cli, sections

import hrrstream as hs
from hrrstream.cli._main import VERBS, build_parser

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MOST_WORDS = 28_000


def leads_somewhere(origin, target):
    path, _, anchor = target.partition("#")
    page = origin.parent / path if path else origin
    return page.exists() and (not anchor or anchor in sections(page))


def test_the_command_reference_is_current():
    render = runpy.run_path(str(ROOT / "docs/write_commands.py"))["render_commands"]
    assert (ROOT / "docs/commands.md").read_text() == render(), "run `make format`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)\s]+)", page.read_text())
    assert [target for target in targets if not leads_somewhere(page, target)] == []


def test_the_pages_that_code_names_exist():
    named = {
        target
        for top in ("hrrstream", "sinks", "native_ring", "tests", "bench")
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".py", ".h", ".hpp", ".cpp")
        for target in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    }
    assert named and [x for x in named if not leads_somewhere(PAGES[0], x)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_manual_stays_short():
    """To add to it, say something else once, or move what only maintainers need into the code."""
    assert sum(len(page.read_text().split()) for page in PAGES) <= MOST_WORDS


def test_the_commands_in_the_examples_parse():
    script = "".join(x for page in PAGES for x in blocks(str(page), "sh")).replace("\\\n", "")
    commands = re.findall(rf"\bhrrstream ({'|'.join(VERBS)})\b(.*?)(?: &|$)", script, re.M)
    assert commands
    for verb, words in commands:
        build_parser(verb).parse_args(shlex.split(words, comments=True))


@pytest.mark.parametrize(
    ("language", "names"), [("cpp", {"step", "saved", "queue_depth"}), ("c", {"request"})]
)
def test_the_c_examples(tmp_path, language, names):
    command = c_program(tmp_path, blocks("docs/api.md", language)[0], f"job.{language}")
    cli("capture", "-o", tmp_path / "run", "--", *command)
    assert {
        row.name for row in hs.open(tmp_path / "run").records() if row.category == "user"
    } == names
