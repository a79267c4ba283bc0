"""The `crash` source: a mark for the exception that ends a process or a thread.

Every Python of a captured job loads this at start-up, so it imports nothing until there is a crash.
"""

import _thread
import posix
import sys

from hrrstream import _producer
from hrrstream.injected._import_hook import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MOST_CHARACTERS_A_PART, _MOST_CHARACTERS = 4000, 20_000
_OUTER_FRAMES, _INNER_FRAMES = 8, 32
_QUOTED_TRACEBACK = "Traceback (most recent call last):"
_NEEDED_BY_TRACEBACK = """traceback ast collections contextlib copyreg difflib enum functools heapq
keyword linecache operator re reprlib textwrap token tokenize types warnings"""

_recording = _hooked = _interrupted = False


def start() -> None:
    global _recording, _hooked
    _recording = True
    if not _hooked:
        _hooked = True
        _producer._on_uncaught(_on_uncaught)
        after_import("threading", _follow_threads)
        after_import("multiprocessing.process", _follow_children)


def stop() -> None:
    global _recording
    _recording = False


def _on_uncaught(event: str, details: "tuple[Any, ...]") -> None:
    global _interrupted
    if event == "sys.unraisablehook":
        if "in thread started by" in (details[1].err_msg or ""):
            _record(details[1].exc_value, "thread")
    # An interactive session goes on after an exception.
    elif _thread.get_native_id() == posix.getpid() and not (
        sys.flags.inspect or hasattr(sys, "ps1")
    ):
        _interrupted = details[1] is KeyboardInterrupt
        _record(details[2], "process")


def _follow_threads(name: str) -> None:
    threading: Any = sys.modules[name]
    # Each Thread gets its own caller of threading.excepthook, whichever hook is set by then.
    make_invoker = getattr(threading, "_make_invoke_excepthook", None)
    if make_invoker is None:
        return

    def make_recording_invoker() -> "Any":
        invoke, current_exception = make_invoker(), sys.exception

        def record_and_invoke(thread: object) -> None:
            _record(current_exception(), "thread")
            invoke(thread)

        return record_and_invoke

    threading._make_invoke_excepthook = make_recording_invoker


def _follow_children(name: str) -> None:
    """A child of multiprocessing prints its exception itself, and calls no hook."""
    base = sys.modules[name].BaseProcess
    bootstrap = base._bootstrap

    def _bootstrap(self: "Any", *args: object, **kwargs: object) -> object:
        attributes = vars(self)  # A subclass may refuse assignments.
        own = {"run": attributes["run"]} if "run" in attributes else {}

        def run_and_record() -> None:
            attributes.pop("run", None)
            attributes.update(own)
            try:
                self.run()
            except BaseException as error:
                # A bare `raise` does not put this frame back, so the child prints what it did.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                _record(_behind_torch_exit(error), "process")
                raise

        attributes["run"] = run_and_record
        return bootstrap(self, *args, **kwargs)

    base._bootstrap = _bootstrap


def _behind_torch_exit(error: BaseException) -> BaseException | None:
    """torch.multiprocessing.spawn saves a child's exception for the parent, and then exits."""
    if isinstance(error, SystemExit) and (entries := list(_entries(error))):
        module = entries[-1].tb_frame.f_globals.get("__name__")
        if module == "torch.multiprocessing.spawn":
            return error.__context__
    return error


def _record(error: BaseException | None, ends: str) -> None:
    if not _recording or error is None or isinstance(error, SystemExit):
        return
    fields: dict[str, Any] = {}
    # Each field is tried by itself, since memory or descriptors may have run out, or `__str__`
    # raise.
    for key, describe in (("message", _message), ("site", _site), ("traceback", _traceback)):
        try:
            fields[key] = describe(error)
        except BaseException:
            fields[key] = _bare_traceback(error) if key == "traceback" else ""
    _producer.mark(type(error).__name__, category="crash", ends=ends, **fields)
    if _interrupted:
        # Python ends by SIGINT if the last source text that it ran raised this. Importing
        # `traceback` has run other text since, which would turn that into an exit status of 1.
        try:  # noqa: SIM105
            exec("raise KeyboardInterrupt", {})
        except KeyboardInterrupt:
            pass


def _entries(error: BaseException) -> "Iterator[Any]":
    entry = error.__traceback__
    while entry:
        yield entry
        entry = entry.tb_next


def _places(error: BaseException) -> list[tuple[str, int]]:
    return [(x.tb_frame.f_code.co_filename, x.tb_lineno) for x in _entries(error)]


def _message(error: BaseException) -> str:
    return _cut(str(error), _MOST_CHARACTERS_A_PART)


def _site(error: BaseException) -> str:
    """The innermost line of the user's code, or else the innermost of all."""
    places = _places(error)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
        places += _places(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
    # DataLoader and the process pools raise a worker's exception again, and quote where it was.
    for quoting in (error, error.__cause__):
        try:
            quoted = str(quoting).partition(_QUOTED_TRACEBACK)[2]
        except Exception:
            continue
        for line in quoted.split('\n  File "')[1:]:
            file, _, rest = line.partition('", line ')
            if (number := rest.partition(",")[0]).isdecimal():
                places.append((file, int(number)))
    standard = sys.modules["os"].__file__.removesuffix("os.py")  # type: ignore[union-attr]
    # Our wrappers are on the stack too, and in a source tree they are not under site-packages.
    libraries = ("<frozen ", standard, __file__.removesuffix("_crash.py"))
    own = [x for x in places if not x[0].startswith(libraries) and "-packages/" not in x[0]]
    return "{}:{}".format(*(own or places)[-1]) if places else ""


def _traceback(error: BaseException) -> str:
    if _hides_library_module():
        return _bare_traceback(error)
    import itertools
    import traceback

    def is_frame(part: str) -> bool:
        return part.lstrip(" |").startswith('File "')

    kept = []
    for are_frames, run in itertools.groupby(traceback.format_exception(error), is_frame):
        parts = [_cut(part, _MOST_CHARACTERS_A_PART) for part in run]
        if are_frames and (excess := len(parts) - _OUTER_FRAMES - _INNER_FRAMES) > 1:
            parts[_OUTER_FRAMES:-_INNER_FRAMES] = [f"  [{excess} frames cut]\n"]
        kept += parts
    return _cut("".join(kept), _MOST_CHARACTERS)


def _hides_library_module() -> bool:
    """Whether `traceback` would import, and so run, a file of the user's, such as tokenize.py."""
    path = sys.modules["os"].path
    library = path.dirname(sys.modules["os"].__file__)
    needed = [name for name in _NEEDED_BY_TRACEBACK.split() if name not in sys.modules]
    return any(
        path.exists(path.join(directory, name + ending))
        for directory in sys.path[: sys.path.index(library) if library in sys.path else 0]
        for name in needed
        for ending in (".py", "/__init__.py")
    )


def _bare_traceback(error: BaseException) -> str:
    """Returns a traceback without source lines or causes, and so opens no file."""
    lines = [f'  File "{file}", line {line}' for file, line in _places(error)[-_INNER_FRAMES:]]
    return "\n".join([_QUOTED_TRACEBACK, *lines, type(error).__name__, ""])


def _cut(text: str, most: int) -> str:
    """Cuts out the middle of a long text. The end, with the innermost frames, keeps the most."""
    if len(text) <= most:
        return text
    head = most // 4
    return f"{text[:head]}...[{len(text) - most} characters cut]...{text[head - most :]}"
