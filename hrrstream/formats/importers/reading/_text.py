"""An input's text, whichever encoding it was saved in."""

import codecs
import contextlib
import io
import re
from collections.abc import Iterator

from hrrstream.formats.importers.reading._input import CHUNK, ByteReader

MAX_LINE = 64 << 20

# Windows-1252 is the only 8-bit candidate, since a few bytes are too few to tell it from others.
_NARROW = ("ascii", "utf-8", "utf-8-sig", "cp1252")
_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
_LAST_CHARACTER = re.compile(rb"([\xc2-\xf4][\x80-\xbf]{0,2})?\Z")
# ftfy would also mend sound Windows-1252, such as "AMANHÃ cedo" or "IRMÃ…", so it needs evidence:
# a Latin letter or a sign that does not follow a capital, an emoji, or two characters in a row.
_SURELY_UTF_8 = re.compile(
    rb"(?<![A-Z\x80-\xff])(?:[\xc2\xc3][\x80-\x9f\xa1-\xbf]|\xe2[\x80-\x9e][\x80-\xbf])|\xf0\x9f"
    rb"|(?:[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}){2}"
)


class TextReader:
    def __init__(self, data: ByteReader) -> None:
        self.input = data.input
        self._data = data
        self._encoding = "ascii"
        self._candidates: tuple[str, ...] = _NARROW + _WIDE
        self._held = b""
        self._unread = ""
        self.head = self._unread = self.read().lstrip("\ufeff")

    def read(self, size: int = CHUNK) -> str:
        """Returns about `size` characters, and none only at the end."""
        text, self._unread = self._unread, ""
        while not text:
            fresh = self._data.read(size)
            data, self._held = self._held + fresh, b""
            # Half a character would not look like UTF-8, so it waits for the next piece.
            if len(fresh) == size and (last := _LAST_CHARACTER.search(data, len(data) - 3)):
                data, self._held = data[: last.start()], last[0]
            text = self._decode(data, final=not fresh)
            if not fresh:
                break
        return text

    def _decode(self, data: bytes, *, final: bool) -> str:
        # A trace's first other character may come after gigabytes of ASCII.
        if self._encoding == "ascii":
            # Wide encodings can look like ASCII, but they have zero bytes.
            if data.isascii() and b"\0" not in data:
                self._candidates = _NARROW
                return data.decode("ascii")
            import chardet

            guess = chardet.detect(
                data,
                include_encodings=self._candidates,
                max_bytes=len(data) + 1,
                compat_names=False,
            )
            # The library names no encoding for a file with many control characters.
            self._encoding = guess["encoding"] or "utf-8"
            errors = "replace" if self._encoding in _WIDE else "strict"
            self._decoder = codecs.getincrementaldecoder(self._encoding)(errors)
            self._candidates = _NARROW
        if self._encoding != "cp1252":
            with contextlib.suppress(UnicodeDecodeError):
                text = self._decoder.decode(data, final=final or self._encoding in _NARROW)
                if "\ufffd" in text:
                    self.input.warn(f"some text is not valid {self._encoding}, and shows as U+FFFD")
                return text
        from ftfy.fixes import decode_inconsistent_utf8  # It also brings the codec.

        self.input.warn(
            "some text is not UTF-8 and was read as Windows-1252; "
            "if names look wrong, save the file as UTF-8"
        )
        text = data.decode("sloppy-windows-1252")
        is_mixed = self._encoding != "cp1252" or _SURELY_UTF_8.search(data)
        return decode_inconsistent_utf8(text) if is_mixed else text

    def lines(self) -> Iterator[str]:
        """Yields lines with their ends, whichever system wrote those."""
        rest = ""
        while text := self.read(max(CHUNK, len(rest))):
            *whole, rest = io.StringIO(rest + text, newline="")
            yield from whole
            if len(rest) > MAX_LINE:
                raise self.input.error(f"a line is over the limit of {MAX_LINE >> 20} MiB")
        if rest:
            yield rest
