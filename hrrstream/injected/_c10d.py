"""The `c10d` source: a `collective` row for each operation of PyTorch's process groups.

This module finds the groups. native_ring/sources/c10d records what their backends do.
"""

import atexit
import functools
import os
import site
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import torch

from hrrstream import _c10d, _producer

_KNOWN_VERSIONS = ("2.11", "2.12", "2.13")
"""The versions of PyTorch whose private layouts are as native_ring/sources/c10d/torch.hpp says."""

_started = False
_worlds: Counter[str] = Counter()
"""How many worlds there have been, by the suffix that their groups get."""
_this_thread = threading.local()
_groups: dict[tuple[str, tuple[int, ...]], _c10d.Group] = {}
"""The recorders by label and ranks. A group that is made again under its name counts on."""


def start() -> None:
    global _started
    _c10d.set_recording(True)
    if _started or not torch.distributed.is_available():
        return
    _started = True
    _set_site_directories()
    atexit.register(_c10d.stop_watching_gpus)
    home: Any = torch.distributed.distributed_c10d
    home._register_process_group = _adopting(home._register_process_group)
    home._new_process_group_helper = _noting_ranks(home._new_process_group_helper)
    for group, name in list(home._world.pg_names.items()):
        _adopt(name, group)


def stop() -> None:
    # The groups stay wrapped and go on counting, so that the ranks agree if it starts again.
    _c10d.set_recording(False)


def _adopting(register: Callable[[str, Any], None]) -> Callable[[str, Any], None]:
    def register_and_adopt(name: str, group: Any) -> None:
        register(name, group)
        try:
            _adopt(name, group)
        except Exception as error:
            _producer._notice("!c10d", f"a process group is not recorded: {error!r}")

    return register_and_adopt


def _noting_ranks(make_group: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make_group)
    def note_and_make(*args: Any, **kwargs: Any) -> Any:
        _this_thread.ranks = args[2] if len(args) > 2 else kwargs.get("global_ranks_in_group")
        try:
            return make_group(*args, **kwargs)
        finally:
            _this_thread.ranks = None

    return note_and_make


def _set_site_directories() -> None:
    def prefixes(*directories: str) -> list[str]:
        names = (os.path.join(directory, "") for directory in directories)
        return [name.encode(errors="replace").decode() for name in names]

    hidden = prefixes(*torch.__path__, *sys.modules["hrrstream"].__path__)
    installed = [x for x in sys.path if x.endswith(("site-packages", "dist-packages"))]
    libraries = prefixes(os.path.dirname(os.__file__), *site.getsitepackages(), *installed)
    _c10d.set_site_directories(hidden, libraries)


def _adopt(name: str, group: Any) -> None:
    backends = {device.type: group._get_backend(device) for device in group._device_types}
    if any(type(backend).__name__ == "FakeProcessGroup" for backend in backends.values()):
        return
    world = torch.distributed.group.WORLD or group
    # The other ranks know nothing of a world that this one makes for itself, so it counts apart.
    kind = "#alone" if world.size() == 1 and os.environ.get("WORLD_SIZE", "1") != "1" else ""
    _worlds[kind] += world == group
    # PyTorch names its groups from 0 again after destroy_process_group().
    label = name + kind + f"#{_worlds[kind]}" * (_worlds[kind] > 1)
    ranks = _world_ranks(group, backends.values())
    recorder = _groups.setdefault((label, tuple(ranks)), _c10d.Group(label, ranks))
    for device, backend in backends.items():
        if unknown := _wrap_natively(recorder, backend):
            from hrrstream.injected import _c10d_dispatcher

            _c10d_dispatcher.record(group, device, recorder)
            _notice(
                f"the internals of {unknown} are not known, so collectives are recorded from "
                "Python. That is slower, and more rows are `queued`; see docs/collectives.md"
            )


def _layers(backend: Any) -> list[Any]:
    """TORCH_DISTRIBUTED_DEBUG=DETAIL puts a wrapper around a backend."""
    return [backend.wrapped_pg, backend] if hasattr(backend, "wrapped_pg") else [backend]


def _world_ranks(group: Any, backends: Iterable[Any]) -> list[int]:
    """PyTorch fills in its own table of ranks only after it has registered a new group."""
    if known := torch.distributed.distributed_c10d._world.pg_group_ranks.get(group):
        return sorted(known, key=known.__getitem__)
    if (asked_for := getattr(_this_thread, "ranks", None)) and len(asked_for) == group.size():
        return list(asked_for)
    # A group that is split from another is made in C++.
    for backend in backends:
        options = getattr(_layers(backend)[0], "options", None)
        if len(ranks := getattr(options, "global_ranks_in_group", [])) == group.size():
            return list(ranks)
    return list(range(group.size()))


def _wrap_natively(recorder: _c10d.Group, backend: Any) -> str | None:
    """Wraps a backend in native code. If it cannot, it returns the unknown version or class."""
    version = ".".join(torch.__version__.split(".")[:2])
    if version not in _KNOWN_VERSIONS:
        return f"PyTorch {version}"
    inner, *wrappers = _layers(backend)
    kind = type(inner).__name__
    if kind not in ("ProcessGroupGloo", "ProcessGroupNCCL") or not recorder.wrap(inner):
        return kind
    for wrapper in wrappers:
        recorder.wrap(wrapper)
    return None


@functools.cache
def _notice(message: str) -> None:
    _producer._notice("c10d", message)
