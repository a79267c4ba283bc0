"""The `retire` source, whose rows the drain makes."""

from hrrstream.sources._source import Source

RETIRE = Source(
    name="retire",
    records="a row for each id once nothing more can refer to it",
    manual="guarantees.md#order-and-time",
    categories=(),  # Its rows are a kind of their own, whatever the span's category.
    why_silent="the program ended no span",
)
