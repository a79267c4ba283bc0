"""Writes commands.md from the verbs' own help. `make format` runs it, and a test checks it."""

import os
from pathlib import Path

from hrrstream.cli._main import VERBS, build_parser

_INTRODUCTION = """\
# Commands

This page is each verb's `--help`. Data goes to stdout and messages to stderr. `capture` exits with
its command's status; other verbs exit 0, 1 on failure, and 2 on misuse.

| verb | does |
|---|---|
"""


def render() -> str:
    table = "".join(f"| [`{verb}`](#{verb}) | {purpose} |\n" for verb, purpose in VERBS.items())
    helps = (f"\n## {verb}\n\n```text\n{build_parser(verb).format_help()}```\n" for verb in VERBS)
    return _INTRODUCTION + table + "".join(helps)


if __name__ == "__main__":
    os.environ["COLUMNS"] = "100"
    Path(__file__).with_name("commands.md").write_text(render())
