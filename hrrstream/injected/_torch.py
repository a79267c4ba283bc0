"""The `torch` source: spans for PyTorch's ranges, backward passes and collectives.

PyTorch puts optimizer steps and DataLoader waits in `record_function` ranges itself.
"""

import functools
import inspect
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

import hrrstream as hs
from hrrstream.injected._oldest_versions import why_too_old
from hrrstream.injected._uncompiled import hide_from_compiler, traced

_Function = Callable[..., Any]

_COLLECTIVES = """
    all_gather all_gather_coalesced all_gather_into_tensor all_gather_object all_gather_single
    all_reduce all_reduce_coalesced all_to_all all_to_all_single barrier batch_isend_irecv broadcast
    broadcast_object_list destroy_process_group gather gather_object init_process_group irecv isend
    monitored_barrier new_group recv recv_object_list reduce reduce_scatter reduce_scatter_single
    reduce_scatter_tensor scatter scatter_object_list send send_object_list
""".split()  # noqa: SIM905

_SHOWN_ARGUMENTS = ("src", "dst", "async_op")

_wrapped = False
recording = False


class _ThisThread(threading.local):
    in_collective = False


_thread = _ThisThread()


def start() -> None:
    global recording, _wrapped
    if reason := why_too_old("torch", torch.__version__):
        raise RuntimeError(reason)
    recording = True
    if _wrapped:
        return
    _wrapped = True
    hide_from_compiler(_is_recorded)
    _wrap_ranges(torch.autograd.profiler.record_function)
    _wrap_autograd(torch.autograd)
    if torch.distributed.is_available():
        _wrap_collectives(torch.distributed)
        _wrap_wait(torch.distributed.Work)


def stop() -> None:
    global recording
    recording = False


def _is_recorded() -> bool:
    """False while this thread runs code on fake tensors, to compile or export it.

    `torch.compiler.is_compiling` would say that of every thread.
    """
    return recording and hs.enabled() and torch._guards.TracingContext.try_get() is None


def _wrap_autograd(autograd: Any) -> None:
    """Wraps what `backward` and `grad` both call, since the compilers know those by identity.

    DistributedDataParallel reduces gradients from C++, so a rank waits for its peers in here.
    """

    def run(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_recorded():
            return function(*args, **kwargs)
        with hs.span("backward" if kwargs.get("accumulate_grad") else "grad", category="torch"):
            return function(*args, **kwargs)

    wrapper = traced(autograd._engine_run_backward, run)
    autograd._engine_run_backward = autograd.graph._engine_run_backward = wrapper


def _wrap_ranges(record_function: Any) -> None:
    # These are kept beside the ranges, by id, since programs copy and pickle a range's attributes.
    spans: dict[int, tuple[hs.Span, object]] = {}

    def enter(function: _Function, self: Any) -> Any:
        result = function(self)
        if _is_recorded():
            # As a decorator, one range object serves every call and thread, and our span can do the
            # same.
            key = id(self)
            fields = {} if self.args is None else {"args": self.args}
            span = hs.span(self.name, category="torch", **fields)
            forget = weakref.ref(self, functools.partial(spans.pop, key))
            spans.setdefault(key, (span, forget))[0].__enter__()
        return result

    def leave(function: _Function, self: Any, /, *details: Any, **named: Any) -> Any:
        if entry := spans.get(id(self)):
            entry[0].__exit__(details[0] if details else named.get("exc_type"), None, None)
        return function(self, *details, **named)

    record_function.__enter__ = traced(record_function.__enter__, enter)
    record_function.__exit__ = traced(record_function.__exit__, leave)


def _wrap_wait(work: Any) -> None:
    original, is_compiling = work.wait, torch.compiler.is_dynamo_compiling

    # pybind11 calls a subclass's `wait` again, unless its caller has that name and the same `self`.
    @functools.wraps(original)
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or _thread.in_collective or not _is_recorded():
            return original(self, *args, **kwargs)
        with hs.span("Work.wait", category="torch"):
            return original(self, *args, **kwargs)

    # Pickle finds a function by these names.
    wait.__module__, wait.__qualname__ = work.__module__, f"{work.__qualname__}.wait"
    hide_from_compiler(wait)
    work.wait = wait


def _wrap_collectives(distributed: Any) -> None:
    home = distributed.distributed_c10d
    hide_from_compiler(_collective_fields, _bytes_in)
    wrappers = {}
    for name in _COLLECTIVES:
        if function := getattr(home, name, None):
            wrapper = wrappers[id(function)] = traced(function, _collective(name, function))
            setattr(home, name, wrapper)
            setattr(distributed, name, wrapper)

    # P2POp knows `isend` and `irecv` by identity, and a program may have imported them before us.
    def with_wrappers(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
        if "op" in kwargs:
            kwargs["op"] = wrappers.get(id(kwargs["op"]), kwargs["op"])
        return function(*map(wrappers.get, map(id, args), args), **kwargs)

    home.P2POp.__new__ = staticmethod(traced(home.P2POp.__new__, with_wrappers))
    home.P2POp.__init__ = traced(home.P2POp.__init__, with_wrappers)


def _collective(name: str, original: _Function) -> _Function:
    parameters = list(inspect.signature(original).parameters)

    def run(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
        # One collective built from others is one span, so that all ranks show the same name.
        if _thread.in_collective or not _is_recorded():
            return function(*args, **kwargs)
        fields = _collective_fields(dict(zip(parameters, args, strict=False), **kwargs))
        with hs.span(name, category="torch", **fields):
            _thread.in_collective = True
            try:
                return function(*args, **kwargs)
            finally:
                _thread.in_collective = False

    return run


def _collective_fields(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns only what the host knows, since reading a tensor's values would wait for the GPU."""
    fields: dict[str, Any] = {key: arguments[key] for key in _SHOWN_ARGUMENTS if key in arguments}
    try:
        with torch._C.DisableTorchFunction():  # The program's modes and subclasses see no call.
            if size := max(map(_bytes_in, arguments.values()), default=0):
                fields["bytes"] = size
        if (group := arguments.get("group")) is not None:
            fields["group"] = group.group_name
    except Exception:  # A sparse tensor, say, or a group that this rank is not in.
        pass
    return fields


def _bytes_in(value: Any) -> int:
    size = 0
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, torch.Tensor):
            size += item.nbytes
    return size
