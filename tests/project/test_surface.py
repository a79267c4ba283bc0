"""Every public name is a promise, so none may come, change or go unnoticed.

After adding one on purpose, run `PYTHONPATH=tests python tests/project/test_surface.py`.
"""

import ast
import inspect
import subprocess
from pathlib import Path

from helpers import ROOT, need_program

import hrrstream as hs
import hrrstream.sinks
import hrrstream.sinks.testing
from hrrstream.cli._main import VERBS, build_parser

LIST = Path(__file__).with_name("surface.txt")


def python_names():
    for module in (hs, hrrstream.sinks, hrrstream.sinks.testing):
        yield from (f"{module.__name__}.{name}" for name in module.__all__)
    # Read rather than imported, since each needs a package that may be absent.
    for path in ROOT.glob("hrrstream/integrations/[!_]*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                names = ast.literal_eval(node.value)
                yield from (f"hrrstream.integrations.{path.stem}.{name}" for name in names)


def arguments_and_fields():
    for function in (hs.Collector, hs.subscribe):
        for place, each in enumerate(inspect.signature(function).parameters.values()):
            position = "" if each.kind is each.KEYWORD_ONLY else f"#{place} "
            yield f"hrrstream.{function.__name__}({position}{each.replace(annotation=each.empty)})"
    for struct in (hs.Record, hs.Process, hrrstream.sinks.SinkContext):
        yield from (f"{struct.__name__}.{field}" for field in struct.__struct_fields__)


def flags():
    for verb in VERBS:
        for action in build_parser(verb)._actions:
            if action.dest != "help":
                words = " ".join(action.option_strings) or action.metavar or action.dest.upper()
                choices = f" {{{','.join(action.choices)}}}" if action.choices else ""
                yield f"hrrstream {verb} {words}{choices}"


def c_symbols():
    [library] = {path for root in hs.__path__ for path in Path(root).glob("lib/libhrrstream.so")}
    command = [need_program("nm"), "--dynamic", "--defined-only", "--format=just-symbols", library]
    symbols = subprocess.check_output(command, text=True).split()
    return [f"libhrrstream: {name}" for name in symbols if not name.startswith("hrrs_private_")]


def surface():
    return sorted([*python_names(), *arguments_and_fields(), *flags(), *c_symbols()])


def test_the_public_surface_is_the_listed_one():
    listed, present = set(LIST.read_text().splitlines()), set(surface())
    assert listed - present == set(), "a promise was broken"
    assert present - listed == set(), "new promises; see the top of this file"


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in surface()))
