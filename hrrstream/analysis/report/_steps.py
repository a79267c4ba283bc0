"""What the heat map of ranks by steps is made from. The diagnosis hands it in."""

import msgspec


class StepRow(msgspec.Struct):
    """One process. Each list has a value for each column, which is 0 where it has no steps."""

    process: int
    steps: list[int]
    starts: list[int]
    lengths: list[int]
    waits: list[int]
    """The time for which it was held up by its peers."""


class StepGrid(msgspec.Struct):
    """One launch of a job. A column is one step, or in a long run several."""

    unit: str
    """`step`, or `collective` for a job without steps, whose time is cut at a collective."""
    firsts: list[int]
    """The number of each column's first step."""
    rows: list[StepRow]
    knows_waiting: bool
    left_out: list[int]
    """The ranks that cannot be compared with the rest."""
