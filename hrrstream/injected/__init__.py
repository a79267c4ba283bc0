"""The Python sources, which run inside the job, and their switch. Internal.

The source `name` is the module `_name`, which has `start(**options)` and `stop()`. One that the
program can also start, through hrrstream.integrations, says in `recording` whether it is on.
One that keeps a span open has `finish()`, to end it while a collector still listens.

Every Python of a captured job imports this at start-up. That is why the switch is not a module of
its own, and why it imports next to nothing: not even the catalog.
"""

import sys

from hrrstream import _producer
from hrrstream.injected._import_hook import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

# Each source, with the module that the program has to import before the source is loaded.
# `python` starts last, so that it does not record the start of the others.
SOURCES = {
    "gc": None,
    "crash": None,
    "log": "logging",
    "torch": "torch",
    "c10d": "torch",
    "step": "torch",
    "otel": "opentelemetry.sdk.trace",
    "python": None,
}

_options_of_requested: "dict[str, Mapping[str, object]]" = {}
_stops_of_started: "dict[str, Callable[[], None]]" = {}


def start_requested() -> None:
    """Starts the sources that a connected collector asked for."""
    start({name: {} for name in SOURCES if _producer._source_enabled(name)})


def start(sources: "Mapping[str, Mapping[str, object]]") -> None:
    """Starts each source that is not on yet. A source that cannot start leaves a notice."""
    _producer._tell("python", sys.version.partition(" ")[0])
    after_import("torch", _tell_torch_versions)
    after_import("torch.distributed.distributed_c10d", _follow_rank)
    after_import("opentelemetry.instrumentation.auto_instrumentation", _stay_first)
    for name, awaited in SOURCES.items():
        if name in sources and name not in _options_of_requested:
            _options_of_requested[name] = sources[name]
            if awaited:
                after_import(awaited, _start_those_awaiting)
            else:
                _load_and_start(name)


def finish(names: "Iterable[str]") -> None:
    """Is called before a collector that asked for these sources disconnects."""
    for name in _stops_of_started.keys() & names:
        if end_spans := getattr(globals()[f"_{name}"], "finish", None):
            end_spans()


def stop_unrequested() -> None:
    """Stops the sources that no connected collector asks for any more."""
    for name in list(_options_of_requested):
        if not _producer._source_enabled(name):
            _options_of_requested.pop(name, None)
            if stop := _stops_of_started.pop(name, None):
                stop()


def _start_those_awaiting(module: str) -> None:
    for name in list(_options_of_requested):
        if SOURCES[name] == module:
            _load_and_start(name)


def _tell_torch_versions(name: str) -> None:
    torch = sys.modules[name]
    try:
        _producer._tell("torch", str(torch.__version__))
        if torch.version.cuda:
            _producer._tell("cuda", str(torch.version.cuda))
        # This reads a constant. torch.cuda.nccl would have to be imported.
        packed = torch._C._nccl_version()
        _producer._tell("nccl", f"{packed >> 32}.{packed >> 16 & 0xFFFF}.{packed & 0xFFFF}")
    except Exception:  # It was built without NCCL, or is a stand-in for torch.
        return


def _follow_rank(c10d: str) -> None:
    try:
        from hrrstream.injected import _rank

        _rank.follow(sys.modules[c10d])
    except Exception as error:
        _producer._notice("torch", f"the rank given to init_process_group is not known: {error!r}")


def _stay_first(launcher: str) -> None:
    from hrrstream.injected import _otel_launcher

    _otel_launcher.stay_first(sys.modules[launcher])


def _load_and_start(name: str) -> None:
    try:
        source = __import__(f"{__name__}._{name}", fromlist=["start"])
        # A source that the program started itself, or is still importing, is left to the program.
        if hasattr(source, "stop") and not getattr(source, "recording", False):
            _stops_of_started[name] = source.stop
            source.start(**_options_of_requested[name])
    except Exception as error:
        _producer._notice(f"!{name}", f"could not instrument {SOURCES[name] or 'it'}: {error!r}")
