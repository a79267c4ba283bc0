"""Capture a cell and the programs that it starts, and then show the findings and the timeline.

  %%hrrstream --trace torch --as run
  train(model)

The options are those of `hrrstream capture`.
"""

import argparse
import ast
import contextlib
import functools
import inspect
import itertools
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import IPython.core.error
import IPython.display

from hrrstream import _producer
from hrrstream.cli._closing import report_sink_losses, shown
from hrrstream.cli._collecting import add_collector_arguments, collector_options
from hrrstream.cli._main import Parser
from hrrstream.cli._messages import say
from hrrstream.diagnosis._capture import Capture
from hrrstream.diagnosis._collector import Collector
from hrrstream.model._errors import Error, UsageError
from hrrstream.store.format._layout import READABLE, holds_capture

_CALL = "get_ipython().run_cell_magic"


def load_ipython_extension(shell: Any) -> None:
    def magic(line: str, cell: str) -> object:
        __tracebackhide__ = True
        return (_capture_async_cell if _awaits(shell, cell) else _capture_cell)(shell, line, cell)

    magic.__doc__ = _parser().format_help()
    shell.register_magic_function(magic, "cell", "hrrstream")
    shell.input_transformers_post.append(functools.partial(_await_if_needed, shell))


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="%%hrrstream",
        usage="%(prog)s [--as NAME] [-o DIR] [--trace LIST] [OPTION]...",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--as",
        dest="variable",
        metavar="NAME",
        default="_capture",
        help="the variable that gets the opened capture (default: _capture)",
    )
    add_collector_arguments(parser, on_full="wait")
    return parser


def _await_if_needed(shell: Any, lines: list[str]) -> list[str]:
    """IPython never awaits a magic, so this adds `await` to its call if the cell awaits."""
    if len(lines) == 1 and lines[0].startswith(f"{_CALL}('hrrstream', "):
        with contextlib.suppress(ValueError, SyntaxError):  # The user wrote a call of their own.
            *_, cell = ast.literal_eval(lines[0].removeprefix(_CALL))
            if _awaits(shell, cell):
                return [f"await {lines[0]}"]
    return lines


def _awaits(shell: Any, cell: str) -> bool:
    return bool(shell.should_run_async(cell, transformed_cell=shell.transform_cell(cell)))


def _capture_cell(shell: Any, line: str, cell: str) -> object:
    __tracebackhide__ = True
    with _captured(shell, line, cell) as parts:
        for code in parts:
            value = eval(code, shell.user_global_ns, shell.user_ns)
    return value if parts else None


async def _capture_async_cell(shell: Any, line: str, cell: str) -> object:
    __tracebackhide__ = True
    with _captured(shell, line, cell) as parts:
        for code in parts:
            value = eval(code, shell.user_global_ns, shell.user_ns)
            if code.co_flags & inspect.CO_COROUTINE:
                value = await value
    return value if parts else None


@contextlib.contextmanager
def _captured(shell: Any, line: str, cell: str) -> Iterator[Sequence[CodeType]]:
    """Yields the code to run: the cell's statements, and then its last expression."""
    __tracebackhide__ = True
    try:
        arguments = _parse(line)
        parts = _compile(shell, cell)
        collector = Collector(**collector_options(arguments)).start()
    except SystemExit:  # The help has been printed.
        yield ()
        return
    except Error as error:
        # IPython shows this error without a traceback.
        raise IPython.core.error.UsageError(str(error)) from None
    try:
        with contextlib.closing(collector), _environment(collector.env), _producer.span("cell"):
            yield parts
    finally:
        _show(shell, collector, arguments.variable)
    if arguments.strict:
        _check_whole(collector)


def _parse(line: str) -> argparse.Namespace:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise UsageError(f"cannot read the options: {str(error).lower()}") from None
    arguments = _parser().parse_args(words)
    if not arguments.variable.isidentifier():
        raise UsageError(f"--as takes the name of a variable, not {arguments.variable!r}")
    if arguments.output:
        arguments.output = Path(arguments.output).expanduser()
        if not (arguments.append or arguments.job):
            arguments.output = _unused(arguments.output)
    return arguments


def _unused(output: Path) -> Path:
    """Cells are run again and again, and each run keeps its capture."""
    numbered = (Path(f"{output.absolute()}-{number}") for number in itertools.count(2))
    if not (output.is_dir() and holds_capture(output)):
        return output
    free = next(path for path in numbered if not path.exists())
    say(f"{shown(output)} holds an earlier run, so this one goes to {shown(free)}")
    return free


def _compile(shell: Any, cell: str) -> tuple[CodeType, CodeType]:
    """`shell.run_cell` would swallow an exception, and the notebook would run the next cell."""
    # Tracebacks should give the cell's own number, and count the magic's line.
    source, number = "\n" + shell.transform_cell(cell), len(shell.user_ns.get("In", [""])) - 1
    name = shell.compile.cache(source, number, raw_code=f"\n{cell}")
    module = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
    last = ast.parse("None", mode="eval")
    if module.body and isinstance(module.body[-1], ast.Expr):
        last = ast.Expression(module.body.pop().value)
    with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if shell.autoawait else 0):
        return shell.compile(module, name, "exec"), shell.compile(last, name, "eval")


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Children inherit these, however the cell starts them."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) != variables[name]:
                continue  # The cell set it, for the cells that follow too.
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _show(shell: Any, collector: Collector, variable: str) -> None:
    sinks = collector.stats().sinks
    report_sink_losses(sinks.values())
    if sinks.keys() & READABLE.values():
        [path] = shlex.split(shown(collector.output))
        shell.user_ns[variable] = capture = Capture(path)
        IPython.display.display(capture)  # type: ignore[no-untyped-call]


def _check_whole(collector: Collector) -> None:
    stats = collector.stats()
    reasons = [f"{source} recorded nothing" for source in stats.silent_sources]
    if stats.lost or any(sink.lost for sink in stats.sinks.values()):
        reasons.append("events were lost")
    if reasons:
        raise IPython.core.error.UsageError(f"failing because of --strict: {'; '.join(reasons)}")
