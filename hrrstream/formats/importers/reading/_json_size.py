"""Finds where a JSON value ends, and how much memory it would take, without parsing it."""

import itertools
import re
from array import array

# Two characters such as `{}` parse into an object of about this many bytes.
_BYTES_PER_ITEM = 100
# A character is held twice, in the text and in the value.
_BYTES_PER_CHARACTER, _BYTES_PER_WIDE_CHARACTER = 2, 8
_TOKEN = re.compile(r'["{}\[\]]')
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class ValueMeter:
    """Measures one value, whose text it takes piece by piece."""

    def __init__(self) -> None:
        self._depth = self._characters = self._items = 0
        self._in_string = self._in_escape = self._wide = False

    @property
    def memory(self) -> int:
        # One wide character widens the whole string that it is in.
        width = _BYTES_PER_WIDE_CHARACTER if self._wide else _BYTES_PER_CHARACTER
        return self._characters * width + self._items * _BYTES_PER_ITEM

    def feed(self, piece: str) -> int | None:
        """Returns the offset at which the value ends, if that is in this piece."""
        text = "\\" * self._in_escape + piece
        text = text.replace("\\\\", "__").replace('\\"', "__")[self._in_escape :]
        self._in_escape = text.endswith("\\")
        outside = self._outside_strings(text)
        brackets = outside.encode("ascii", "ignore").translate(_DEPTH_STEPS, _NOT_BRACKETS)
        # A bracket that closes at once cannot lower the depth, and most do.
        steps = array("b", brackets.replace(b"\x01\xff", b""))
        may_end = min(itertools.accumulate(steps, initial=self._depth)) <= 0
        end = self._find_end(text) if may_end else None
        if end is not None:
            text = text[:end]
            outside = self._outside_strings(text)
        self._depth += sum(steps)
        self._in_string ^= text.count('"') % 2 == 1
        self._characters += len(text)
        self._items += sum(map(outside.count, ",:[{"))
        self._wide = self._wide or not text.isascii() or "\\u" in text
        return end

    def _outside_strings(self, text: str) -> str:
        return "".join(text.split('"')[self._in_string :: 2])

    def _find_end(self, text: str) -> int | None:
        depth, in_string = self._depth, self._in_string
        for token in _TOKEN.finditer(text):
            if token[0] == '"':
                in_string = not in_string
            elif not in_string:
                depth += 1 if token[0] in "[{" else -1
            if not depth and not in_string:
                return token.end()
        return None
