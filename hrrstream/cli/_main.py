"""Picks the verb, and is the one place where errors become a message and an exit code.

A verb is a module `_<verb>.py` with a docstring, `add_arguments(parser)` and `run(arguments)`.
"""

import argparse
import gc
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn, TextIO

import hrrstream
from hrrstream.cli._messages import say
from hrrstream.model._errors import CaptureWarning, Error, UsageError
from hrrstream.model._text import closest

VERBS = {
    "capture": "run a command and collect its whole process tree",
    "attach": "capture from a running program, then detach",
    "trigger": "start a burst of GPU tracing in a running job",
    "diagnose": "who broke or slowed a job, and why",
    "tail": "follow events as they happen",
    "top": "live statistics",
    "status": "what each process is inside right now",
    "info": "the processes, counts and losses of a capture",
    "summary": "time by name or by rank",
    "diff": "what got slower or faster between two captures",
    "query": "run SQL over a capture",
    "show": "one request's tree across processes",
    "report": "write a self-contained HTML report",
    "import": "make a capture from other tools' traces",
    "export": "write a capture in another format",
    "merge": "pack several captures into one",
    "replay": "send a stored capture through sinks",
    "repair": "recover what a killed collector left behind",
    "collect": "gather many hosts' streams from NATS",
    "extract": "save a kernel, a range or a GPU fault as a reproducer",
    "rerun": "run a reproducer alone, check it and time it",
    "doctor": "what works on this machine, and why not",
    "config": "compiler and linker flags",
    "completion": "a script that lets the shell complete verbs and flags",
    "demo": "a small multi-process job to capture",
}

# These are other tracers' words for `capture`, and the names of launchers. Some are spelled much
# like another verb, which would be the wrong one to suggest.
_CAPTURE_SYNONYMS = ("run", "record", "trace", "profile", "start", "srun", "mpirun", "torchrun")

_INTRODUCTION = """\
usage: hrrstream VERB [OPTION]...

Capture a job, then ask where its time went:

  hrrstream capture -o run -- python train.py
  hrrstream summary run
"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def _parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        message = f"unrecognized arguments: {' '.join(unknown)}"
        # The dashes are left out of the comparison, or they would make all flags look alike.
        flags = {x.lstrip("-"): x for action in parser._actions for x in action.option_strings}
        typed = unknown[0].partition("=")[0]
        if typed.startswith("-") and (guess := closest(typed.lstrip("-"), flags)):
            raise UsageError(f"{message}; did you mean {flags[guess]}?")
        parser.error(message)
    return arguments


def _refuse_verb(verb: str) -> NoReturn:
    if verb not in _CAPTURE_SYNONYMS and (guess := closest(verb, VERBS)):
        hint = f"did you mean `{guess}`?"
    else:
        hint = "trace a job with `hrrstream capture -- COMMAND`, or see `hrrstream --help`"
    raise UsageError(f"there is no verb {verb!r}; {hint}")


def build_parser(verb: str) -> argparse.ArgumentParser:
    module = importlib.import_module(f"hrrstream.cli._{verb}")
    parser = Parser(
        prog=f"hrrstream {verb}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # An abbreviation that works today would break with the next flag.
    )
    module.add_arguments(parser)
    parser.set_defaults(run=module.run)
    return parser


def _load(verb: str) -> argparse.ArgumentParser:
    """Imports make no garbage, and looking for it among them, also at exit, slows every verb."""
    gc.disable()
    try:
        return build_parser(verb)
    finally:
        gc.freeze()
        gc.enable()


def _dispatch(words: Sequence[str]) -> int:
    if len(words) == 2 and words[0] == "help" and words[1] in VERBS:
        words = [words[1], "--help"]
    if not words or words[0] in ("-h", "--help", "help"):
        verbs = "".join(f"  {verb:12}{purpose}\n" for verb, purpose in VERBS.items())
        print(f"{_INTRODUCTION}\nverbs:\n{verbs}", end="", file=sys.stdout if words else sys.stderr)
        return 0 if words else 2
    if words[0] == "--version":
        print(f"hrrstream {hrrstream.__version__}")
        return 0
    if words[0] not in VERBS:
        _refuse_verb(words[0])
    arguments = _parse(_load(words[0]), words[1:])
    status: int | None = arguments.run(arguments)
    sys.stdout.flush()
    return status or 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    say(f"warning: {message}")


def _flush_or_discard(stream: TextIO) -> None:
    """If the flush at exit failed, Python would complain and replace our status with 120."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _die_of_interrupt() -> int:
    """A shell goes on with its loop or script unless the command itself died of the Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    signal.raise_signal(signal.SIGINT)
    return 128 + signal.SIGINT  # A container's pid 1 survives the signal.


def main(words: Sequence[str] | None = None) -> int:
    warnings.simplefilter("default", CaptureWarning)
    warnings.showwarning = _show_warning
    # Python has None for a closed one. A command under `capture` does not inherit the stand-in.
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    try:
        return _dispatch(sys.argv[1:] if words is None else words)
    except Error as error:
        say(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        return 0  # The reader has what it wanted.
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except KeyboardInterrupt:
        pass
    finally:
        _flush_or_discard(sys.stdout)
        _flush_or_discard(sys.stderr)
    return _die_of_interrupt()
