"""Writes commands.md from the verbs' parsers, and the table of sources.md from the catalog.

`make format` runs it, and tests check both.
"""

import argparse
import re
import textwrap
from collections import defaultdict
from pathlib import Path

from hrrstream.cli._main import VERBS, build_parser
from hrrstream.sources._catalog import SOURCES

_INTRODUCTION = """\
# Commands

`hrrstream VERB --help` has the same options, with examples. Data goes to stdout and messages go to
stderr. `capture` exits with its command's status. Other verbs exit with 0, with 1 on failure, and
with 2 on misuse.
"""
_SOURCES_HEADER = "| source | default | records |\n"
_WIDTH, _HELP_COLUMN = 100, 26


def _fill(text: str, first: str = "", rest: str = "") -> str:
    indents = {"initial_indent": first, "subsequent_indent": rest}
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False, **indents) + "\n"


def _value(action: argparse.Action) -> str:
    if action.nargs == 0:
        return ""
    name = action.metavar or "|".join(action.choices or ()) or action.dest.upper()
    return {"+": f"{name}...", "?": f"[{name}]", "...": f"-- {name}"}.get(action.nargs, name)


def _options(actions: list[argparse.Action]) -> str:
    lines = ""
    for action in actions:
        flags = f"{', '.join(action.option_strings)} {_value(action)}".strip()
        lines += _fill(action.help, f"{flags}  ".ljust(_HELP_COLUMN), " " * _HELP_COLUMN)
    return f"\n```text\n{lines}```\n" if lines else ""


def render_commands() -> str:
    """An option is described once: in its group's section, or under the first verb that has it."""
    page, groups, first_verb = _INTRODUCTION, {}, {}
    for verb, purpose in VERBS.items():
        operands, options, *titled = build_parser(verb)._action_groups
        own, borrowed = [], defaultdict(list)
        for action in options._group_actions[1:]:  # The first is --help.
            owner = first_verb.setdefault((*action.option_strings, action.help), verb)
            if owner == verb:
                own.append(action)
            else:
                borrowed[owner].append(f"`{action.option_strings[-1]}`")
        shared = [f"[{x.title}](#{x.title.lower().replace(' ', '-')})" for x in titled]
        shared += [f"[{x}](#{x})'s {', '.join(flags)}" for x, flags in borrowed.items()]
        groups |= {x.title: x for x in titled}
        required = [f"{x.option_strings[0]} {_value(x)}" for x in own if x.required]
        usage = " ".join([verb, *required, *map(_value, operands._group_actions)])
        page += f"\n## {verb}\n\n" + _fill(f"`{usage}`: {purpose}.") + _options(own)
        page += "\n" + _fill(f"Shared options: {'; '.join(shared)}.") if shared else ""
    page += "\n## Shared options\n"
    for title, group in groups.items():
        page += f"\n### {title}\n"
        page += "\n" + _fill(" ".join(group.description.split())) if group.description else ""
        page += _options(group._group_actions)
    return page.replace("%%", "%")


def render_sources(page: str) -> str:
    """`page`, with its table of sources brought up to date."""
    table = _SOURCES_HEADER + "|---|---|---|\n"
    for source in SOURCES.values():
        cells = [
            f"[`{source.name}`]({source.manual})",
            "on" if source.default else "`auto`" if source.auto else "off",
            source.records + "".join(f"; switches on `{name}`" for name in source.implies),
        ]
        table += f"| {' | '.join(cells)} |\n"
    before, after = re.split(re.escape(_SOURCES_HEADER) + r"(?:\|.*\n)*", page)
    return before + table + after


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(render_commands())
    sources = Path(__file__).with_name("sources.md")
    sources.write_text(render_sources(sources.read_text()))
