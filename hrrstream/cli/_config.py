"""Print what a compiler needs to build a program against hrrstream.

  c++ job.cpp $(hrrstream config --cflags --libs)
  cmake -Dhrrstream_DIR=$(hrrstream config --cmake-dir) .

With no option, prints --cflags and --libs.
"""

import argparse
import shlex
from pathlib import Path

from hrrstream import _producer
from hrrstream.model._errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="flags for compiling")
    parser.add_argument("--libs", action="store_true", help="flags for linking, with the run path")
    parser.add_argument("--cmake-dir", action="store_true", help="where the CMake package is")


def run(arguments: argparse.Namespace) -> None:
    # In an editable install, the built files are not beside the Python sources.
    root = Path(_producer.__file__).resolve().parent
    library = root / "lib"
    if arguments.cmake_dir:
        if arguments.cflags or arguments.libs:
            raise UsageError("--cmake-dir prints a path, not flags; give it alone")
        print(library / "cmake" / "hrrstream")
        return
    flags = []
    if arguments.cflags or not arguments.libs:
        flags += [f"-I{root / 'include'}"]
    if arguments.libs or not arguments.cflags:
        # Kept even where the flags stand before the source files.
        flags += [f"-L{library}", f"-Wl,-rpath,{library}", "-Wl,--push-state,--no-as-needed"]
        flags += ["-lhrrstream", "-Wl,--pop-state"]
    print(shlex.join(flags))
