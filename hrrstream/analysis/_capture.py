"""What `hrrstream.open` returns: a stored capture that also answers SQL."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hrrstream.store import _capture as store

if TYPE_CHECKING:
    import duckdb


class Capture(store.Capture):
    """One or more captures on disk, finished or running, read as one."""

    def sql(
        self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None
    ) -> "duckdb.DuckDBPyRelation":
        """Run DuckDB SQL over the tables `events` and `processes`.

        `parameters` fill `?` or `$name` placeholders. Take the rows with `.fetchall()`, `.df()`,
        `.pl()` or `.arrow()`.
        """
        from hrrstream.analysis._sql import connect

        return connect(self).sql(query, params=parameters)


def open(*paths: str | os.PathLike[str]) -> Capture:
    """Open a capture, or several as one."""
    return Capture(*paths)
