"""Imports and includes point down the house of docs/architecture.md."""

import ast
import re

from helpers import ROOT

FLOORS = [
    ["cli"],
    ["integrations"],
    ["analysis", "formats"],
    ["collector"],
    ["sinks"],
    ["store", "live"],
    ["model"],
]
FLOOR_OF = {room: height for height, rooms in enumerate(reversed(FLOORS), 1) for room in rooms}

NATIVE_MAY_INCLUDE = {
    "include": set(),
    "shared": set(),
    "columns": set(),
    "producer": {"shared"},
    "drain": {"shared", "columns"},
    "analysis": {"columns"},
    "bindings": {"columns", "drain", "analysis"},
    "python": {"producer/internal.h"},
    "sources": {"producer/internal.h"},
}


def imports_of(room):
    for path in (ROOT / "hrrstream" / room).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path.name, f"{node.module}.{alias.name}") for alias in node.names)


def test_every_room_has_a_floor():
    assert {path.parent.name for path in ROOT.glob("hrrstream/*/__init__.py")} == set(FLOOR_OF)


def test_imports_point_down():
    upward = [
        (room, file, name)
        for room, floor in FLOOR_OF.items()
        for file, name in imports_of(room)
        if name.startswith("hrrstream.") and FLOOR_OF.get(name.split(".")[1], 0) > floor
    ]
    assert upward == []


def test_integrations_use_only_the_public_api():
    private = [
        (file, name)
        for file, name in imports_of("integrations")
        if re.match(r"hrrstream\.(?!integrations\.)(.*\.)?_", name)
    ]
    assert private == []


def test_includes_point_down():
    upward = [
        (str(path), header)
        for room, allowed in NATIVE_MAY_INCLUDE.items()
        for path in (ROOT / "native_ring" / room).rglob("*.[ch]*")
        for header, other in re.findall(r'#include "((\w+)/.*)"', path.read_text())
        if other in NATIVE_MAY_INCLUDE and other != room and not {other, header} & allowed
    ]
    assert upward == []
