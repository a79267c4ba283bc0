"""NAME://HOST:PORT/PATH?OPTION=VALUE, and the extra that such a sink needs."""

import importlib.util
import re
from collections.abc import Callable, Collection
from typing import TypeVar
from urllib.parse import unquote

from hrrstream.model._errors import Error, UsageError

_Value = TypeVar("_Value")
_ADDRESS = re.compile(
    r"\w++(?::/{0,2})?+"
    r"(?:(?P<only_port>\d+(?:-\d+)?)"
    r"|(?:\[(?P<ipv6>[\w:.%-]+)\]|(?P<host>[\w.-]*))(?::(?P<port>\d+(?:-\d+)?))?)"
    r"(?P<path>/[!->A-~]*)?(?:\?(?P<query>.*))?",
    re.ASCII | re.DOTALL,
)


class SinkAddress:
    """A sink's parsed address. Errors quote neither it nor a value, which may hold a secret."""

    def __init__(self, text: str, sink: str, options: Collection[str]) -> None:
        self._sink = sink
        if not (match := _ADDRESS.fullmatch(text)):
            raise UsageError(
                f"write the sink as {sink}://HOST:PORT?OPTION=VALUE&..., with an IPv6 host in "
                "brackets, and with no other scheme, user or password"
            )
        self.host: str = match["ipv6"] or match["host"] or ""
        self.path: str = match["path"] or ""
        self.ports = self._ports(match["only_port"] or match["port"])
        """The port, or the ports from one to another. Empty if none is given."""
        self.options: dict[str, list[str]] = {}
        for option in filter(None, (match["query"] or "").split("&")):
            name, _, value = option.partition("=")
            if (name := name.replace("-", "_")) not in options:
                raise UsageError(f"the sink {sink} takes the options {', '.join(options)}")
            if not value:
                raise UsageError(f"the {sink} option {name} has no value; write {name}=VALUE")
            self.options.setdefault(name, []).append(unquote(value))

    def option(self, name: str, parse: Callable[[str], _Value], wanted: str) -> _Value | None:
        """The last value given. `parse` raises ValueError or KeyError unless it is `wanted`."""
        try:
            return parse(self.options[name][-1]) if name in self.options else None
        except (ValueError, KeyError):
            raise UsageError(f"the {self._sink} option {name} takes {wanted}") from None

    def _ports(self, text: str | None) -> range:
        if text is None:
            return range(0)
        first, _, last = text.partition("-")
        if len(text) > 11 or not int(first) <= int(last or first) < 2**16:
            raise UsageError(f"the sink {self._sink} needs a port from 1 to 65535")
        return range(int(first), int(last or first) + 1)


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def need_extra(extra: str, purpose: str, *modules: str) -> None:
    for module in modules:
        try:
            found = importlib.util.find_spec(module)
        except ModuleNotFoundError:  # Its parent package is missing.
            found = None
        if not found:
            raise Error(f"{purpose} needs {module}; run `pip install 'hrrstream[{extra}]'`")
