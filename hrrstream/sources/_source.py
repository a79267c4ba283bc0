"""`Source`: all that the rest of hrrstream knows about one way to trace an unmodified program."""

from collections.abc import Callable

import msgspec

from hrrstream.model._errors import UsageError
from hrrstream.sources._observer import MakeObserver
from hrrstream.sources._routes import Route


class UnavailableError(Exception):
    """A source cannot work on this machine. The message says why, and how to get it."""


class Option(msgspec.Struct, frozen=True, kw_only=True):
    """A flag of `capture` that takes a comma-separated list and configures one source."""

    name: str
    """The keyword of `Collector`, and of the source's `start` in hrrstream.injected."""
    metavar: str
    help: str
    variable: str | None = None
    """The environment variable that carries the value to the job, if one does."""
    implies_source: bool = False
    """Whether giving the option switches its source on, as `--trace` would."""
    choices: tuple[str, ...] = ()
    """If this is not empty, the option takes exactly one of these values."""

    def checked(self, values: list[str]) -> list[str]:
        if self.choices and values and (len(values) > 1 or values[0] not in self.choices):
            allowed = " or ".join(self.choices)
            raise UsageError(f"{self.flag} takes {allowed}, not {','.join(values)!r}")
        return values

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


class Source(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    records: str
    """What it records, as `doctor` and the manual's table say it."""
    manual: str
    """The page of docs/ that describes it."""
    categories: tuple[str, ...]
    why_silent: str | None
    """Why it may record nothing although it works, as a clause to follow its name and a colon.

    It is None for a source that is silent in a healthy job.
    """
    default: bool = False
    auto: bool = False
    """Whether `--trace auto` adds it: it is cheap enough to leave on, and idle if not used."""
    implies: tuple[str, ...] = ()
    """The sources that it switches on, and without which it is off."""
    options: tuple[Option, ...] = ()
    routes: tuple[Route, ...] = ()
    """How its code gets into the job."""
    observer: MakeObserver | None = None
    """Makes the observer that records its rows from outside, in the collector."""
    claims_gpus: bool = False
    """Whether `Collector(devices=...)` reserves GPUs for it."""
    probe: Callable[[], str | None] | None = None
    """Raises `UnavailableError` if this machine lacks something. It must not start a GPU.

    It may return the name of the software through which the source works.
    """

    def check(self) -> tuple[bool, str]:
        """Whether it works on this machine, with what it records or else how to get it."""
        for route in self.routes:
            if not route.path.exists():
                return False, f"{route.path} is missing; install hrrstream again"
        try:
            through = self.probe() if self.probe else None
        except UnavailableError as error:
            return False, str(error)
        return True, f"{self.records}, through {through}" if through else self.records

    def explain_silence(self) -> str:
        works, detail = self.check()
        return (self.why_silent or "") if works else detail
