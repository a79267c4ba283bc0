"""The `python` source: which functions to trace, and how the interpreter reports their calls.

Python 3.12 and later report calls through sys.monitoring, where code that is not traced runs at
full speed after its first call. Python 3.11 has only the profile hook. There, `error` is always
`BaseException` and is absent for generators, and threads that native code starts are not traced. A
profiler together with a debugger or coverage tool ends a thread's tracing, and its open calls get
the field `cut_short`. Calls in a subinterpreter are never traced.

The source runs once in a process, so a second collector's `include` and `exclude` have no effect.
"""

import _thread
import atexit
import os
import re
import sys
from collections.abc import Callable, Iterable
from fnmatch import translate

from hrrstream import _producer

_TOOL = "hrrstream"
_MAIN_MODULES = ("__main__", "__mp_main__")
_OUR_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def start(include: Iterable[str] | None = None, exclude: Iterable[str] | None = None) -> None:
    """An option that is not given is read from the variable in which `capture` passes it."""
    is_wanted = _selector(_patterns(include, "INCLUDE"), _patterns(exclude, "EXCLUDE"))
    try:
        _producer._trace_calls(is_wanted)
        _install_hooks()
    except RuntimeError as error:
        _producer._notice("!python", f"calls were not traced: {error}")


def stop() -> None:
    _producer._trace_calls(None)


def _patterns(given: Iterable[str] | None, variable: str) -> re.Pattern[str] | None:
    """A pattern is a glob on a module's name, and takes in everything below a package."""
    if given is None:
        given = os.environ.get(f"HRRSTREAM_PYTHON_{variable}", "")
    globs = (given if isinstance(given, str) else ",".join(given)).replace(",", " ").split()
    expression = "|".join(translate(glob + below) for glob in globs for below in ("", ".*"))
    return re.compile(expression) if globs else None


def _selector(
    include: re.Pattern[str] | None, exclude: re.Pattern[str] | None
) -> Callable[[object, str], bool]:
    def is_wanted(module: object, file: str) -> bool:
        """Must raise nothing of its own: what it raises is taken to be a signal handler's."""
        module = module if type(module) is str else ""
        names = [module]
        if module in _MAIN_MODULES:
            names += ["__main__", file.rpartition("/")[2].removesuffix(".py")]
            spec = getattr(sys.modules.get("__main__"), "__spec__", None)
            names.append(str(getattr(spec, "name", module)))
        if file.startswith(_OUR_PACKAGE):
            return False
        if exclude and any(map(exclude.match, names)):
            return False
        if include:
            return any(map(include.match, names))
        if file.startswith("<"):  # Typed in, or else generated or frozen.
            return module in _MAIN_MODULES
        installed = "/site-packages/" in file or "/dist-packages/" in file
        return not installed and not file.startswith(_STANDARD_LIBRARY)

    return is_wanted


if sys.version_info >= (3, 12):

    def _install_hooks() -> None:
        monitoring, events = sys.monitoring, sys.monitoring.events
        # The other numbers are set aside for debuggers, coverage, cProfile and optimizers.
        tool = next((n for n in (4, 3) if monitoring.get_tool(n) in (None, _TOOL)), None)
        if tool is None:
            raise RuntimeError("other tools hold every free slot of sys.monitoring")
        if monitoring.get_tool(tool):
            monitoring.restart_events()
        else:
            monitoring.use_tool_id(tool, _TOOL)
        hooks = {
            events.PY_START: _producer._on_start,
            events.PY_RESUME: _producer._on_resume,
            events.PY_THROW: _producer._on_throw,
            events.PY_RETURN: _producer._on_return,
            events.PY_YIELD: _producer._on_return,
            events.PY_UNWIND: _producer._on_unwind,
        }
        for event, hook in hooks.items():
            monitoring.register_callback(tool, event, hook)
        monitoring.set_events(tool, sum(hooks))

else:
    _start_thread = _thread.start_new_thread
    _start_hooked_thread = _producer._wrap_thread_start(_start_thread)

    def _install_hooks() -> None:
        """The profile hook belongs to a thread, so each new one has to be given it."""
        atexit.unregister(_producer._check_hook)
        atexit.register(_producer._check_hook)
        threading = sys.modules.get("threading")
        for module, name in ((_thread, "start_new_thread"), (threading, "_start_new_thread")):
            if getattr(module, name, None) is _start_thread:
                setattr(module, name, _start_hooked_thread)
