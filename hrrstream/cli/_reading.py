"""What every reading verb shares: several captures as one, filters, a window, and caveats."""

import argparse
import contextlib
import importlib.util
from collections.abc import Iterator

import msgspec

from hrrstream import _native
from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis._selection import Selection
from hrrstream.analysis._window import resolve_window
from hrrstream.cli._filters import add_filter_arguments, filter_from
from hrrstream.cli._messages import say
from hrrstream.cli._progress import progress
from hrrstream.model._errors import Error
from hrrstream.model._filter import Filter


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("captures", nargs="+", metavar="DIR", help="captures, read as one")
    add_filter_arguments(parser)
    add_window_arguments(parser)


def add_window_arguments(parser: argparse.ArgumentParser) -> None:
    window = parser.add_argument_group(
        "window",
        "Keeps the events that overlap it, unclipped. WHEN is an offset from the start (10s) or\n"
        "the end (--start=-10s), a percentage (25%), a time (14:03:20, 2026-03-01T14:03:20Z, or\n"
        "a ts in ns), or the name of a mark or span.",
    )
    parser.add_argument(
        "--raw-times", action="store_true", help="leave each host's times on its own clock"
    )
    window.add_argument("--start", metavar="WHEN", help="where the window starts")
    window.add_argument("--end", metavar="WHEN", help="where the window ends")
    window.add_argument("--last", metavar="DURATION", help="only the last so long, such as 60s")


def add_dask_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dask",
        metavar="ADDRESS",
        help="read on the workers of this Dask scheduler, which need hrrstream and the same paths",
    )


def selection_from(arguments: argparse.Namespace, capture: SqlCapture) -> Filter | None:
    """The filters and the window as one Filter; None if everything is wanted."""
    start_ts, end_ts = resolve_window(capture, arguments.start, arguments.end, arguments.last)
    return msgspec.structs.replace(filter_from(arguments), start_ts=start_ts, end_ts=end_ts) or None


def open_selection(arguments: argparse.Namespace) -> Selection:
    """Losses and missing ranks are said on stderr."""
    _native.keep_freed_columns()
    capture = SqlCapture(*arguments.captures, raw_times=arguments.raw_times)
    return _narrowed(Selection(capture), arguments)


def _narrowed(selection: Selection, arguments: argparse.Namespace) -> Selection:
    selection.filter = selection_from(arguments, selection.capture) or Filter()
    for caveat in selection.caveats():
        say(f"warning: {caveat}")
    return selection


def say_open_spans(selection: Selection) -> None:
    """For whatever reads the events table, which lacks them."""
    if count := sum(len(selection.open_spans(process) or ()) for process in selection.processes):
        say(f"spans that are still open ({count:,}) have no row yet; see `hrrstream status`")


@contextlib.contextmanager
def reading(
    arguments: argparse.Namespace, label: str, dask: str | None = None
) -> Iterator[Selection]:
    """The selection, with a progress bar that follows its reading."""
    capture = SqlCapture(*arguments.captures, raw_times=arguments.raw_times)
    with select_all(capture, dask) as everything:
        selection = _narrowed(everything, arguments)
        with progress(label, selection.estimated_rows()) as selection.advance:
            yield selection


@contextlib.contextmanager
def select_all(capture: SqlCapture, dask: str | None) -> Iterator[Selection]:
    """Selects the whole capture, to be read locally or by the Dask cluster at `dask`."""
    _native.keep_freed_columns()
    if dask is None:
        yield Selection(capture)
        return
    if not importlib.util.find_spec("distributed"):
        raise Error("--dask needs Dask's `distributed`; run `pip install 'hrrstream[dask]'`")
    from hrrstream.analysis.cluster._capture import ClusterCapture, ClusterSelection
    from hrrstream.analysis.cluster._dask import connect

    with connect(dask, say) as cluster:
        yield ClusterSelection(ClusterCapture(capture, cluster))
