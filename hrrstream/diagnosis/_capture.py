"""What `hrrstream.open` returns."""

import os
import warnings
from typing import TYPE_CHECKING, Any, Literal, Self

from hrrstream.analysis._capture import SqlCapture
from hrrstream.model._errors import CaptureWarning
from hrrstream.model._finding import Finding

if TYPE_CHECKING:
    import duckdb

    from hrrstream.diagnosis._display import Display


class Capture(SqlCapture):
    """One or more captures on disk, finished or running, read as one."""

    _displayed: "Display | None" = None

    def diagnose(self) -> list[Finding]:
        """What broke or slowed the job, the root cause first. A healthy job has no findings."""
        from hrrstream.analysis._selection import Selection
        from hrrstream.diagnosis._diagnose import diagnose_selection

        return diagnose_selection(Selection(self))

    def summary(
        self, by: Literal["name", "category", "rank", "process", "gpu"] = "name"
    ) -> "duckdb.DuckDBPyRelation":
        """Where the time went: the rows of `hrrstream summary --json`, as a table like `sql`'s."""
        from hrrstream.analysis._tables import summary_table

        return summary_table(self, by)

    def status(self) -> "duckdb.DuckDBPyRelation":
        """What each process is inside now, or was at its end, as a table like `sql`'s."""
        from hrrstream.analysis._tables import status_table
        from hrrstream.diagnosis._now import failures_now
        from hrrstream.live._stored import current_states

        states = current_states(self._up_to_date())
        first, *others = self._inventory.absolute_paths
        return status_table(states, failures_now(states, None if others else str(first)))

    def _up_to_date(self) -> Self:
        """Opens a running capture again, since by its older files the job would seem to hang."""
        if not self._inventory.running:
            return self
        return type(self)(*self._inventory.absolute_paths, raw_times=not self._inventory.aligned)

    def _display(self) -> "Display":
        from hrrstream.diagnosis._display import Display

        # A notebook asks for text and for HTML, which can share one diagnosis.
        if self._displayed is None or self._inventory.running:
            self._displayed = Display(self._up_to_date(), self._inventory.paths)
        return self._displayed

    def _repr_html_(self) -> str:
        return self._display().html()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        inside_another = len(printer.stack) > 1
        printer.text(repr(self) if inside_another else self._display().text())


def open(*paths: str | os.PathLike[str], raw_times: bool = False) -> Capture:
    """Open a capture, or several as one. `raw_times` leaves each host's times on its own clock."""
    capture = Capture(*paths, raw_times=raw_times)
    for sentence in capture._inventory.unaligned():
        warnings.warn(sentence, CaptureWarning, stacklevel=2)
    return capture
