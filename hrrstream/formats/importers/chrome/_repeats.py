"""Spares the reader the events that repeat an earlier one, which in a profile nearly all do.

The reader applies its rules to the first `aten::mm` of a thread. What it staged is then the model
for each later event whose text differs only in its variables: the times, the ids, and the values
that no rule looks at. Native code parses and stages those, and knows none of the rules.
"""

from typing import Any

from hrrstream._native import LaunchFlows, RepeatStager
from hrrstream.formats.importers._stage import Stage
from hrrstream.formats.importers.chrome._kineto import DECIDING_ARGS
from hrrstream.formats.importers.reading._json import JsonStream

# An event of any other phase is paired with another, or takes its name or track from a variable.
_MODEL_PHASES = ("X", "i", "I", "s", "t", "f")
_VARIABLE_MEMBERS = ("tts", "tdur")


class Repeats:
    def __init__(self, stream: JsonStream, stage: Stage, flows: LaunchFlows) -> None:
        self._stream = stream
        self._stage = stage
        self._stager = RepeatStager(stage.log, flows, _VARIABLE_MEMBERS, DECIDING_ARGS)

    def take(self, events_before: int) -> tuple[int, int]:
        """Stages the repeats that the stream is at. Returns their count and their latest time.

        The stream is then at another item of the array, which is for the reader.
        """
        text, start = self._stream.ahead
        end, count, latest = self._stager.take(
            text, start, events_before, not self._stream.bare_backslashes
        )
        self._stream.advance_to(end)
        return count, latest

    def learn(self, event: Any) -> None:
        """Learns from the event that followed `take`, once the reader has staged it."""
        if _can_be_model(event):
            self._stager.learn()

    def add_tallies(self) -> None:
        """Adds the repeats to their slots' and the file's counts. Call this once, at the end."""
        for slot, events, digest in self._stager.tallies():
            self._stage.slots[slot].tally(events, digest)


def _can_be_model(event: Any) -> bool:
    """A model takes `id` for its flow's id, and finds its other variables by their names."""
    if not isinstance(event, dict) or event.get("ph") not in _MODEL_PHASES or "id2" in event:
        return False
    args = event.get("args")
    # `with_extras` gives this prefix to a member that has the name of an arg.
    return not isinstance(args, dict) or not any(key.startswith("event_") for key in args)
