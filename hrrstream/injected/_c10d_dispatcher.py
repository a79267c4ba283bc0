"""The slow route of the `c10d` source, for backends and versions whose internals are not known.

A kernel for each `c10d::` operator records the call and passes it on. Its key, BackendSelect, lies
below autograd and tensor subclasses, above every device, and has no kernel to displace.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from hrrstream import _c10d
from hrrstream.injected._uncompiled import hide_from_compiler

_OPERATORS = {
    "allreduce_": ("all_reduce", 0),
    "allreduce_coalesced_": ("all_reduce", 0),
    "allgather_": ("all_gather", 1),
    "_allgather_base_": ("all_gather", 1),
    "allgather_coalesced_": ("all_gather", 1),
    "allgather_into_tensor_coalesced_": ("all_gather", 1),
    "reduce_scatter_": ("reduce_scatter", 1),
    "_reduce_scatter_base_": ("reduce_scatter", 1),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", 1),
    "broadcast_": ("broadcast", 0),
    "reduce_": ("reduce", 0),
    "gather_": ("gather", 1),
    "scatter_": ("scatter", 0),
    "alltoall_": ("all_to_all", 1),
    "alltoall_base_": ("all_to_all", 1),
    "barrier": ("barrier", 0),
    "monitored_barrier_": ("barrier", 0),
    "send": ("send", 0),
    "recv_": ("recv", 0),
    "recv_any_source_": ("recv", 0),
}
"""Each operator's row, and the argument whose size is the row's `bytes`."""

_NO_PEER = -1

_recorders: weakref.WeakKeyDictionary[Any, dict[str, _c10d.Group]] = weakref.WeakKeyDictionary()


def record(group: Any, device: str, recorder: _c10d.Group) -> None:
    """Records the operations of `group` on tensors of one type of device."""
    _register_kernels()
    _recorders.setdefault(group, {})[device] = recorder


@functools.cache
def _register_kernels() -> torch.library.Library:
    """Registers the kernels once. They live as long as the returned library, which is cached."""
    library = torch.library.Library("c10d", "IMPL")
    for operator in _OPERATORS:
        if hasattr(torch.ops.c10d, operator):
            library.impl(operator, _kernel(operator), "BackendSelect", with_keyset=True)
    hide_from_compiler(_begin, _tensors_in, _is_uneven, _end_with_work, _end_with_future)
    return library


def _kernel(operator: str) -> Callable[..., Any]:
    overload = getattr(torch.ops.c10d, operator).default
    lower_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    group_at = [argument.name for argument in overload._schema.arguments].index("process_group")

    def kernel(keys: Any, *args: Any) -> Any:
        if not (begun := _begin(operator, args, group_at)):
            return overload.redispatch(keys & lower_keys, *args)
        row, on_cpu = begun
        _c10d.add_issuing_depth(1)
        try:
            result = overload.redispatch(keys & lower_keys, *args)
        except Exception as error:
            if operator != "monitored_barrier_":
                row.return_number()
            row.end(False, ascii(error))
            raise
        finally:
            _c10d.add_issuing_depth(-1)
        if on_cpu and result is not None:
            _end_with_work(row, result[-1] if isinstance(result, tuple) else result)
        else:
            row.end(not on_cpu, "")
        return result

    hide_from_compiler(kernel)
    return kernel


def _begin(operator: str, args: tuple[Any, ...], group_at: int) -> tuple[_c10d.Row, bool] | None:
    """Begins an operation's row. Returns it, and whether the tensors are on the CPU."""
    name, sized_at = _OPERATORS[operator]
    try:
        tensors = _tensors_in(args[sized_at])
        device = tensors[0].device.type
        recorder = _recorders[torch.distributed.ProcessGroup.unbox(args[group_at])][device]
        size = sum([tensor.numel() * tensor.element_size() for tensor in tensors])
        dtype = str(tensors[0].dtype).removeprefix("torch.")
        if name == "barrier":
            size, dtype = 0, ""
        peer = args[2] if operator in ("send", "recv_") else _NO_PEER
        return recorder.begin(name, size, dtype, _is_uneven(operator, args), peer), device == "cpu"
    except Exception:  # The group takes the native route, or PyTorch is about to refuse the call.
        return None


def _tensors_in(value: Any) -> list[torch.Tensor]:
    if not isinstance(value, list):
        return [value]
    return value[0] if value and isinstance(value[0], list) else value


def _is_uneven(operator: str, args: tuple[Any, ...]) -> bool:
    if operator == "allgather_":
        return len(set(map(torch.numel, _tensors_in(args[0])))) > 1
    return operator == "alltoall_" or (operator == "alltoall_base_" and bool(args[3] or args[4]))


def _end_with_work(row: _c10d.Row, work: Any) -> None:
    try:
        future = torch.distributed.Work.unbox(work).get_future()
        future.add_done_callback(functools.partial(_end_with_future, row))
    except Exception:  # Gloo has no future for a transfer or a reduce-scatter.
        row.end(True, "")


def _end_with_future(row: _c10d.Row, future: Any) -> None:
    try:
        future.value()
    except Exception as error:
        row.end(False, ascii(error))
    else:
        row.end(False, "")
