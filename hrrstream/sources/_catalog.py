"""The catalog of sources, and the choice among them that `--trace` and `--no-trace` make."""

from collections.abc import Iterable, Mapping, Sequence

from hrrstream.model._errors import UsageError
from hrrstream.model._text import closest
from hrrstream.sources._source import Source
from hrrstream.sources.collector import _process, _retire, _stack
from hrrstream.sources.collector.gpu._observer import GPU
from hrrstream.sources.native import _cuda, _hip, _mpi, _nccl, _nvtx, _rocm, _roctx
from hrrstream.sources.python import _c10d, _crash, _gc, _log, _otel, _python, _step, _torch

SOURCES = {
    source.name: source
    for source in (
        _process.PROCESS,
        _nvtx.NVTX,
        _roctx.ROCTX,
        _gc.GC,
        _crash.CRASH,
        _stack.STACK,
        GPU,
        _python.PYTHON,
        _log.LOG,
        _torch.TORCH,
        _c10d.C10D,
        _nccl.NCCL,
        _mpi.MPI,
        _step.STEP,
        _otel.OTEL,
        _cuda.CUDA,
        _cuda.CUDA_API,
        _rocm.ROCM,
        _hip.HIP,
        _retire.RETIRE,
    )
}
"""In the order of `--help`, `doctor` and the manual."""

AUTO = "auto"
"""Stands for the default sources and those with `Source.auto`."""

OPTIONS = [option for source in SOURCES.values() for option in source.options]


def resolve(trace: Iterable[str] = (), no_trace: Iterable[str] = ()) -> list[Source]:
    """The default sources, plus `trace`, minus `no_trace`. Items may be comma-separated lists."""
    added, removed = _expand(trace), _expand(no_trace)
    chosen: set[str] = set()
    for source in SOURCES.values():
        needed = {source.name, *source.implies}
        if (source.default or source.name in added) and needed.isdisjoint(removed):
            chosen |= needed
    return [source for source in SOURCES.values() if source.name in chosen]


def implied_by(options: Mapping[str, Sequence[str]]) -> list[str]:
    """The names of the sources that the options which were given switch on."""
    return [
        source.name
        for source in SOURCES.values()
        if any(x.implies_source and options[x.name] for x in source.options)
    ]


def named(lists: Iterable[str]) -> list[Source]:
    """The sources named one by one. Only these are expected to record something."""
    return [SOURCES[name] for name in _names(lists) if name != AUTO]


def _expand(lists: Iterable[str]) -> set[str]:
    names = set(_names(lists))
    if AUTO in names:
        names |= {name for name, source in SOURCES.items() if source.default or source.auto}
    return names


def _names(lists: Iterable[str]) -> list[str]:
    """The names in some comma-separated lists, each once."""
    names = ",".join(lists).lower().replace(",", " ").split()
    known = [AUTO, *SOURCES]
    for name in names:
        if name not in known:
            guess = f" Did you mean {near}?" if (near := closest(name, known)) else ""
            raise UsageError(f"unknown source {name!r}.{guess} Sources: {', '.join(known)}")
    return list(dict.fromkeys(names))
