"""Walks a JSON document of any size, one value at a time."""

import contextlib
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from hrrstream.formats.importers.reading import _json_repair as repair
from hrrstream.formats.importers.reading._input import CHUNK
from hrrstream.formats.importers.reading._json_size import ValueMeter
from hrrstream.formats.importers.reading._text import TextReader
from hrrstream.model._errors import Error

MAX_VALUE_MEMORY = 128 << 20
"""What one value may take to parse, and what a file's metadata may take in all."""

# Blanks, and the comments that editors allow.
_BLANK = re.compile(r"(?:[\s\x00\x1a\ufeff]+|//[^\n]*\n|/\*.*?\*/)*", re.DOTALL)
# A token that the end of the buffer has split is shorter than this, unless it is a string.
_MARGIN = 64
# Mending looks this far past a fault.
_LOOKAHEAD = CHUNK // 4
_LONGEST_COMMENT = 4 * CHUNK
_MOST_QUOTE_MENDS = 100
_BYTES_PER_ENTRY = 100


class CutShort(Exception):
    """The text ended inside a value."""


class ValueTooLarge(Error):
    """A value would take too much memory. The stream has moved past it."""


class JsonStream:
    """Gives fractions as Decimals: a double cannot hold epoch microseconds to the nanosecond."""

    def __init__(self, text: TextReader, start: int = 0) -> None:
        self.input = text.input
        self._text = text
        self._buffer = text.read()
        self._at = start
        self._lines_dropped = 0
        self._ended = False
        self.bare_backslashes = False
        """Whether the writer has been found not to escape backslashes."""
        self._quote_mends = 0
        self._value_start = 0
        self._value_memory: int | None = None
        self._room_for_metadata = MAX_VALUE_MEMORY
        self._decode = json.JSONDecoder(parse_float=Decimal, strict=False).raw_decode

    @property
    def line(self) -> int:
        return self._lines_dropped + self._buffer.count("\n", 0, self._at) + 1

    def error(self, cause: str) -> Error:
        return self.input.error(f"line {self.line}: {cause}")

    def peek(self) -> str:
        """Returns the next character that matters, or nothing at the end."""
        while True:
            blank = _BLANK.match(self._buffer, self._at)
            assert blank
            self._at = blank.end()
            character = self._buffer[self._at : self._at + 1]
            endless = len(self._buffer) - self._at > _LONGEST_COMMENT
            if character not in ("", "/") or endless or not self._fill():
                return character

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        self._quote_mends, self._value_memory = 0, None
        while True:
            try:
                value, end = self._decode(self._buffer, self._at)
            except json.JSONDecodeError as fault:
                self._recover(fault)
            except RecursionError:
                raise self.error("a value is nested too deeply to be trace data") from None
            except (ValueError, ArithmeticError):
                raise self.error("a number is too long to be trace data") from None
            else:
                if end + _MARGIN >= len(self._buffer) and self._fill_value():
                    continue
                doubtful = self.bare_backslashes and self._buffer.find("\\", self._at, end) >= 0
                if not (doubtful and self._mend(repair.mend_backslashes, end)):
                    self._value_start, self._at = self._at, end
                    return value

    @property
    def ahead(self) -> tuple[str, int]:
        """For another parser: the text at hand, and where in it the stream is."""
        return self._buffer, self._at

    def advance_to(self, position: int) -> None:
        """Moves on to where another parser has got in the text of `ahead`."""
        self._at = position

    def items(self, *, may_stay_open: bool = False) -> Iterator[None]:
        """Stops before each item of an array, for the caller to read it."""
        self._expect("[")
        while not self.skip("]"):
            if may_stay_open and not self.peek():
                return
            yield
            if not self.skip(",") and self.peek() not in ("]", ""):
                self._expect(",")

    def values(self, *, may_stay_open: bool = False) -> Iterator[Any]:
        for _ in self.items(may_stay_open=may_stay_open):
            yield self.value()

    def keys(self) -> Iterator[str]:
        """Stops before each value of an object, for the caller to read it."""
        self._expect("{")
        while not self.skip("}"):
            if self.peek() != '"':
                self._expect('"')
            key = self.value()
            self._expect(":")
            yield key
            if not self.skip(",") and self.peek() != "}":
                self._expect(",")

    def keep_as_metadata(self, key: str) -> None:
        """Reads the next value into the input's metadata, or warns that it is too large."""
        with contextlib.suppress(ValueTooLarge):
            value = self.value()
            if self.reserve_for_metadata(key):
                self.input.metadata[key] = value
                return
        if self._room_for_metadata >= CHUNK:
            self.input.warn(f"the value of {key[:40]!r} is too large to keep, and was left out")

    def reserve_for_metadata(self, key: str = "") -> bool:
        """Says whether there is room to keep the value just read. If so, that room is taken."""
        if self._value_memory is None:
            meter = ValueMeter()
            meter.feed(self._buffer[self._value_start : self._at])
            self._value_memory = meter.memory
        memory = self._value_memory + sys.getsizeof(key) + _BYTES_PER_ENTRY
        fits = memory <= self._room_for_metadata
        self._room_for_metadata -= memory * fits
        if not fits and (not key or self._room_for_metadata < CHUNK):
            self.input.warn(f"metadata past the first {MAX_VALUE_MEMORY >> 20} MiB is left out")
        return fits

    def note_cut(self) -> None:
        self.input.cut(f"at line {self.line}")

    @contextlib.contextmanager
    def to_the_end(self) -> Iterator[None]:
        """Wraps the code that reads the rest of a trace: notes a cut, and refuses trailing text."""
        try:
            yield
            if self.input.format:
                self._expect_end()
        except CutShort:
            self.note_cut()

    def _expect_end(self) -> None:
        while self.skip("`"):
            pass
        if self.peek():
            raise self.error("more text follows the trace; keep one trace to a file")

    def _expect(self, character: str) -> None:
        if self.skip(character):
            return
        if not self.peek():
            raise CutShort
        raise self.error(f"not valid JSON: expected {character!r} and found {self.peek()!r}")

    def _fill(self) -> bool:
        """Reads one more piece, so that the parser never sees much text that was not measured."""
        more = self._read()
        if more:
            self._replace_buffer(self._buffer[self._at :] + more)
        return bool(more)

    def _read(self) -> str:
        more = "" if self._ended else self._text.read()
        self._ended = not more
        return more

    def _replace_buffer(self, text: str) -> None:
        self._lines_dropped += self._buffer.count("\n", 0, self._at)
        self._buffer, self._at = text, 0

    def _fill_value(self) -> bool:
        """Reads more of the value at hand. A long one is read to its end, and measured."""
        if self._ended or len(self._buffer) - self._at <= CHUNK:
            return self._fill()
        if self._buffer[self._at] not in '{["':
            raise self.error("a number is too long to be trace data")
        meter, line = ValueMeter(), self.line
        pieces: list[str] = []
        held = (self._buffer[at : at + CHUNK] for at in range(self._at, len(self._buffer), CHUNK))
        lines = 0
        for piece in itertools.chain(held, iter(self._read, "")):
            end = meter.feed(piece)
            if meter.memory > MAX_VALUE_MEMORY:
                pieces.clear()
            else:
                pieces.append(piece)
            lines += piece.count("\n", 0, end)
            if end is not None:
                break
        if meter.memory <= MAX_VALUE_MEMORY:
            self._replace_buffer("".join([*pieces, *held, self._read()]))
            self._value_memory = meter.memory
            return True
        self._replace_buffer("" if end is None else piece[end:] + "".join(held))
        self._lines_dropped += lines
        if end is None:
            raise CutShort
        raise ValueTooLarge(
            f"{self.input.path}: line {line}: one value would take over "
            f"{MAX_VALUE_MEMORY >> 20} MiB of memory; trace a shorter run, or remove the value"
        )

    def _recover(self, fault: json.JSONDecodeError) -> None:
        """Reads on or mends the text, so that another attempt gets further."""
        rest = self._buffer[fault.pos : fault.pos + _MARGIN]
        unfinished = fault.msg.startswith("Unterminated string")
        if (unfinished or len(self._buffer) - fault.pos < _LOOKAHEAD) and self._fill_value():
            return
        if unfinished or (len(rest) < _MARGIN and not re.search(r"[,\]}]", rest)):
            raise CutShort
        # Mending twice as far as the parser got keeps the attempts at one long value few.
        until = 2 * fault.pos - self._at + 1
        if fault.msg.startswith("Invalid \\"):
            self._note_bare_backslashes()
            if not (self._mend(repair.mend_backslashes, until) or self._fill_value()):
                raise CutShort
        elif not (
            (
                fault.msg == "Expecting value"
                and re.match("-?(inf|nan)", rest)
                and self._mend(repair.mend_numbers, until)
            )
            or self._mend_quotes(fault.pos)
        ):
            self._at = fault.pos
            cause = fault.msg.removesuffix(" at").lower()
            raise self.error(f"not valid JSON: {cause} before {rest[:20]!r}")

    def _mend(self, mend: Callable[[str, int], str], position: int) -> bool:
        text = self._buffer[self._at :]
        mended = mend(text, position - self._at)
        if changed := mended != text:
            self._replace_buffer(mended)
        return changed

    def _note_bare_backslashes(self) -> None:
        if not self.bare_backslashes:
            self.input.warn(
                f"backslashes are not escaped, so from line {self.line} on they were taken as "
                "written; in earlier text, \\n, \\t and the like were read as control characters"
            )
        self.bare_backslashes = True

    def _mend_quotes(self, fault: int) -> bool:
        self._quote_mends += 1
        if self._quote_mends > _MOST_QUOTE_MENDS or not self._mend(repair.mend_quotes, fault):
            return False
        note = "strings with unescaped quotation marks, mended"
        if note not in self.input.notes:
            self.input.warn(
                f"quotation marks inside strings are not escaped, first near line {self.line}; "
                "they were taken as part of the text"
            )
        self.input.notes[note] += 1
        return True
