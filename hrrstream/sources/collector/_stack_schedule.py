"""When a process's stacks are read. Times are monotonic seconds."""

STILL_SECONDS = 5.0
# The wait doubles after each reading. Its limit is shorter while the process is moving or busy.
_LONGEST_WAIT_IF_MOVING, _LONGEST_WAIT = 30.0, 240.0
_IDLE_PERCENT = 5.0
_SAMPLE_LAG_SECONDS = 2.5
"""CPU samples lag: work may have ended this long before the sample that shows it."""
_SAVED_SECONDS, _SHARE_OF_TIME = 10.0, 0.02


class Schedule:
    """When to read one process next.

    The collector's thread and the reader's both write it. A lost update only shifts one reading.
    """

    def __init__(self, now: float) -> None:
        self.due = now + STILL_SECONDS
        self.moves = 0
        """This count rises whenever the process is known to have moved on."""
        self.is_idle = True
        self._wait = STILL_SECONDS
        self._readings = 0
        self._has_events = False
        self._moved_at = self._read_at = now

    def note_event(self, now: float) -> None:
        """The main thread has recorded something."""
        self._has_events = True
        self._note_move(now)
        self.due = now + STILL_SECONDS

    def note_cpu(self, percent: float, now: float) -> None:
        """A process that falls idle may have begun to hang, and may record nothing to show it."""
        was_idle, self.is_idle = self.is_idle, percent < _IDLE_PERCENT
        if self.is_idle and not was_idle and self._readings:
            # Where the main thread has events, they tell whether the work was another thread's.
            if not self._has_events and now - self._read_at > _SAMPLE_LAG_SECONDS:
                self._note_move(now)
            self.due = min(self.due, now + STILL_SECONDS)

    def _note_move(self, now: float) -> None:
        self.moves += 1
        self._wait, self._readings, self._moved_at = STILL_SECONDS, 0, now

    def note_reading(self, began: float, changed: bool) -> None:
        if self._moved_at > began:
            self.due = self._moved_at + STILL_SECONDS
            return
        self._readings, self._read_at = self._readings + 1, began
        if changed or not self.is_idle:
            self._wait = min(self._wait, _LONGEST_WAIT_IF_MOVING)
        self.due, self._wait = began + self._wait, min(2 * self._wait, _LONGEST_WAIT)

    def precedence(self) -> tuple[int, bool, float]:
        """Returns a sort key, by which a rank that has just stopped comes before idle workers."""
        return self._readings, not self._has_events, self.due


class TimeBudget:
    """Keeps unrequested reading to a small share of the time, however many processes there are."""

    def __init__(self, now: float) -> None:
        self._seconds, self._counted_at = _SAVED_SECONDS, now

    def is_left(self, now: float) -> bool:
        earned, self._counted_at = (now - self._counted_at) * _SHARE_OF_TIME, now
        self._seconds = min(self._seconds + earned, _SAVED_SECONDS)
        return self._seconds > 0

    def spend(self, seconds: float) -> None:
        # One reading that hangs must not silence the others for long.
        self._seconds -= min(seconds, 1.0)
