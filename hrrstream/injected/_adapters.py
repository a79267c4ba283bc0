"""Fits the emitting API to the libraries that need it, once the program has imported them.

Adapters take their library from `sys.modules`, so that tools which follow import statements, as
PyInstaller does, do not bundle it for our sake.
"""

import sys
from typing import Any

from hrrstream import _producer

_adapted: set[str] = set()


def adapt(library: str) -> None:
    if library in _adapted:
        return
    _adapted.add(library)
    try:
        if library == "gevent":
            sys.modules[library].Greenlet.add_spawn_callback(_inherit_context)
        else:
            from hrrstream.injected import _dynamo

            _dynamo.register(sys.modules[library])
    except Exception:  # The library's import has to succeed, whatever its version has or lacks.
        pass


def _inherit_context(greenlet: Any) -> None:
    """Lets a greenlet inherit from the one that starts it, unless it was given a context."""
    if greenlet.gr_context is None:
        greenlet.gr_context = _producer._context_for_greenlet()
