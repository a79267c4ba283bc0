"""Imports and includes point down the tables of docs/architecture.md."""

import ast
import collections
import re

import pytest
from helpers import ROOT

import hrrstream as hs

# From the top down. Within a room, so are its folders, which all may import the room's own files.
FLOORS = [
    "cli",
    "integrations",
    "diagnosis",
    "formats",
    "analysis",
    "reproduce",
    "transfer",
    "collector",
    "sources",
    "sinks",
    "live",
    "store",
    "system",
    "model",
    "injected",
]
FOLDERS = {"store": ["write", "read", "format"], "live": ["client", "server", "nats"]}

# These run inside the job, or are the way into the package. Each may reach only what is listed.
TOP_LEVEL_MAY_IMPORT = {
    "__main__": {"cli"},
    "_connection": {"model"},
    "_decorator": set(),
    "_multiprocessing": set(),
    "_startup": {"injected"},
}
MOST_FILES = 17

NATIVE_MAY_INCLUDE = {
    "include": set(),
    "shared": set(),
    "columns": set(),
    "producer": {"shared"},
    "drain": {"shared", "columns"},
    "analysis": {"columns"},
    "importing": {"columns"},
    "bindings": {"columns", "drain", "analysis", "importing"},
    "python": {"producer/internal.h"},
    "sources": {"producer/internal.h"},
    "reproduce": {"sources"},
}


def imports_of(place):
    """What the files of a room, a folder or a top-level module import, also by way of a string."""
    home = ROOT / "hrrstream" / place
    for path in home.rglob("*.py") if home.is_dir() else [home.with_suffix(".py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path.name, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Call) and "import" in ast.unparse(node.func) and node.args:
                yield from (
                    (path.name, x) for x in re.findall(r"'([\w.]+)", ast.unparse(node.args[0]))
                )


def imports_from(place, others):
    prefixes = tuple(f"hrrstream.{other.replace('/', '.')}." for other in others)
    return [
        (place, file, name) for file, name in imports_of(place) if f"{name}.".startswith(prefixes)
    ]


def upward_imports(places):
    return [x for floor, place in enumerate(places) for x in imports_from(place, places[:floor])]


def test_everything_has_a_place():
    assert {path.parent.name for path in ROOT.glob("hrrstream/*/__init__.py")} == set(FLOORS)
    modules = {path.stem for path in ROOT.glob("hrrstream/*.py")}
    assert modules - {"__init__"} | {"_startup"} == set(TOP_LEVEL_MAY_IMPORT)


def test_imports_point_down():
    assert upward_imports(FLOORS) == []


@pytest.mark.parametrize("room", FOLDERS)
def test_imports_point_down_within_a_room(room):
    assert upward_imports([f"{room}/{folder}" for folder in FOLDERS[room]]) == []


@pytest.mark.parametrize("module", TOP_LEVEL_MAY_IMPORT)
def test_top_level_modules_keep_out_of_the_rooms(module):
    assert imports_from(module, set(FLOORS) - TOP_LEVEL_MAY_IMPORT[module]) == []


def test_no_room_reaches_up_through_the_packages_public_names():
    """`hs.Collector` or `hs.open` would load a higher room, unseen by the tests above."""
    names = "|".join(hs._HOMES)
    reaching = [
        path
        for room in FLOORS[FLOORS.index("integrations") + 1 :]
        for path in (ROOT / "hrrstream" / room).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute | ast.ImportFrom)
        and re.match(
            rf"(hs\.|hrrstream\.|from hrrstream import .*)\b({names})\b", ast.unparse(node)
        )
    ]
    assert reaching == []


def test_integrations_use_only_the_public_api_and_the_sources_in_the_job():
    private = [
        (file, name)
        for file, name in imports_of("integrations")
        if re.match(r"hrrstream\.(?!integrations\.|injected\.)(.*\.)?_", name)
    ]
    assert private == []


def test_no_folder_is_a_pile():
    """A header counts as one with its source."""
    tops = [ROOT / name for name in ("hrrstream", "sinks", "native_ring", "tests")]
    files = (
        path
        for top in tops
        for path in top.rglob("*")
        if re.search(r"\.(py|[ch](pp)?)$", path.name)
    )
    units = {path.with_suffix("") for path in files if path.name != "__init__.py"}
    counts = collections.Counter(str(unit.parent.relative_to(ROOT)) for unit in units)
    assert {folder for folder, count in counts.items() if count > MOST_FILES} == {"hrrstream/cli"}


def test_includes_point_down():
    upward = [
        (str(path), header)
        for room, allowed in NATIVE_MAY_INCLUDE.items()
        for path in (ROOT / "native_ring" / room).rglob("*.[ch]*")
        for header, other in re.findall(r'#include "((\w+)/.*)"', path.read_text())
        if other in NATIVE_MAY_INCLUDE and other != room and not {other, header} & allowed
    ]
    assert upward == []
