"""What a format has to say about itself to be imported. There is a class for each container."""

import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from hrrstream.formats.importers._stage import Stage
from hrrstream.formats.importers.reading._csv import CsvTable
from hrrstream.formats.importers.reading._input import ByteReader, InputFile
from hrrstream.formats.importers.reading._json import JsonStream

BARE_ARRAY = "["
"""Stands among a `JsonImporter`'s keys for a document that is an array."""


class Listing(msgspec.Struct):
    """One directory of the walk for inputs. A name removed from its lists is not visited."""

    path: Path
    directories: list[str]
    files: list[str]
    left_out: list[str]
    """Why something was removed, where the user should hear of it."""


class Importer(msgspec.Struct, frozen=True, kw_only=True):
    title: str
    """Names the format in `--help` and in refusals, as in "import reads HRR archives"."""
    prune: Callable[[Listing], None] | None = None
    """For a format that is a directory: removes the entries that `read` will find by itself."""
    finish: Callable[[list[InputFile]], None] | None = None
    """Is called with this importer's files once all are read, to join those of one process."""


class BinaryImporter(Importer, frozen=True, kw_only=True):
    recognises: Callable[[ByteReader], bool]
    """Looks at the reader's `head`, and reads nothing."""
    read: Callable[[ByteReader, Stage], None]


class DatabaseImporter(Importer, frozen=True, kw_only=True):
    schema: str
    """Names the schema in the refusal of other SQLite files."""
    recognises: Callable[[list[str]], bool]
    """Is given the names of the tables."""
    read: Callable[[InputFile, sqlite3.Connection, list[str], Stage], list[str]]
    """Returns the tables of its schema that it did not read."""


class CsvImporter(Importer, frozen=True, kw_only=True):
    recognises: Callable[[set[str]], object]
    """Is given the names in a line that may be the header, after `squash`."""
    read: Callable[[CsvTable, Stage], None]


class JsonImporter(Importer, frozen=True, kw_only=True):
    keys: frozenset[str]
    """A document is this importer's from the first of these top-level keys, in lower case."""
    read: Callable[[JsonStream, Iterator[str] | None, Stage], None]
    """Is given the keys from that one on, or None for a bare array.

    The members before it are in the input's `metadata`. If this sets no `format`, the file is
    refused.
    """
