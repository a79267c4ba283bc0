"""The text of labels, and the limit on how many sets of them one metric has."""

import collections
import zlib

from hrrstream.model._text import printable

OTHER = "other"
Labels = tuple[str, ...]
"""The category and the name, and then the labels that say whose series it is."""

_MOST_CHARACTERS = 200


def label(text: str) -> str:
    """Prometheus refuses a whole scrape for some control characters. A cut name stays distinct."""
    if len(text) <= _MOST_CHARACTERS and text.isprintable():
        return text
    if len(text := printable(text)) <= _MOST_CHARACTERS:
        return text
    return f"{text[: _MOST_CHARACTERS - 9]}…{zlib.crc32(text.encode()):08x}"


class SeriesLimit:
    """Admits series as they come. No category gets so many names that it crowds out the rest."""

    def __init__(self, most_series: int, most_names: int) -> None:
        self._most_series, self._most_names = most_series, most_names
        self._admitted: set[Labels] = set()
        self._names = collections.defaultdict[str, collections.Counter[str]](collections.Counter)

    def admit(self, labels: Labels, spare: int = 0) -> bool:
        """Whether there is or can be such a series, with `spare` places left over."""
        if labels in self._admitted:
            return True
        if len(self._admitted) + spare >= self._most_series:
            return False
        category, name = labels[:2]
        names = self._names[category]
        if len(names) >= self._most_names and name not in names and name not in (OTHER, "step"):
            return False
        names[name] += 1
        self._admitted.add(labels)
        return True

    def release(self, labels: Labels) -> None:
        category, name = labels[:2]
        self._admitted.remove(labels)
        self._names[category] -= collections.Counter([name])
        if not self._names[category]:
            del self._names[category]

    def fold(self, category: str, name: str, rank: str) -> Labels:
        """These labels, or as many of them as there is room for, with `other` for the rest."""
        # A tenth is kept for the series that stand for many ranks.
        kept = self._most_series // 10 + 1
        for shown in (name, OTHER):
            if self.admit(labels := (category, shown, rank), kept):
                return labels
            if self.admit(labels := (category, shown, OTHER), 1):
                return labels
        return OTHER, OTHER, OTHER
