"""A stored capture that also answers SQL."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hrrstream.model._structs import Process
from hrrstream.store.read._capture import StoredCapture
from hrrstream.store.read._recording import Recording

if TYPE_CHECKING:
    import duckdb


class SqlCapture(StoredCapture):
    def sql(
        self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None
    ) -> "duckdb.DuckDBPyRelation":
        """Run DuckDB SQL over the tables `events` and `processes`.

        `parameters` fill `?` or `$name` placeholders. Take the rows with `.fetchall()`, `.df()`,
        `.pl()` or `.arrow()`. Over several captures, both tables also have the column `capture`.
        """
        from hrrstream.analysis.sql._connection import connect

        return connect(self).sql(query, params=parameters)

    def _recordings_of(self, process: Process) -> list[Recording]:
        return self._inventory.by_process[process.process]
