"""Sending a stored capture through sinks."""

import contextlib
import heapq
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hrrstream.collector._log import CollectorLog
from hrrstream.collector.delivery._backlog import SinkStats
from hrrstream.collector.delivery._fanout import Fanout
from hrrstream.model._batch import Batch
from hrrstream.model._coalesce import cut_by_time
from hrrstream.model._sink import SinkContext
from hrrstream.sinks._live import LiveSink
from hrrstream.store.format._collectors import CollectorInfo
from hrrstream.store.read._recording import Recording

_PACE_SECONDS = 0.05


def _batches_of(recording: Recording, slice_ns: float | None) -> Iterator[Batch]:
    """Numbers the batches afresh, since cutting and blobs add some and sinks expect no gap."""
    sequence = 0
    for stored in recording.batches():
        for batch in (stored,) if sequence else recording.with_blobs(stored):
            for piece in (batch,) if slice_ns is None else cut_by_time(batch, slice_ns):
                # A frame that is passed on unchanged need not be compressed again.
                yield piece if piece.sequence == sequence else piece._replace(sequence=sequence)
                sequence += 1


def _timed(recording: Recording, slice_ns: float) -> Iterator[tuple[int, Batch]]:
    due = (recording.survey.time_range or (0, 0))[0]
    for batch in _batches_of(recording, slice_ns):
        due = max(due, batch.end_ts or 0)
        yield due, batch


def stream(recordings: list[Recording], speed: float | None) -> Iterator[Batch]:
    """Yields one process after another or, given a `speed`, each batch when its rows had ended."""
    if speed is None:
        for recording in recordings:
            yield from _batches_of(recording, None)
        return
    origin = min((span[0] for x in recordings if (span := x.survey.time_range)), default=0)
    started = time.monotonic()
    streams = [_timed(recording, _PACE_SECONDS * speed * 1e9) for recording in recordings]
    for due, batch in heapq.merge(*streams, key=lambda timed: timed[0]):
        while (early := started + (due - origin) / 1e9 / speed - time.monotonic()) > 0:
            time.sleep(min(early, 60))
        yield batch


def send(
    batches: Iterator[Batch],
    output: Path,
    sinks: dict[str, Any],
    live: LiveSink,
    announce: Callable[[str], None],
) -> list[SinkStats]:
    """Waits for every sink, and returns their counts."""
    log = CollectorLog()
    info = CollectorInfo(
        id=os.urandom(8).hex(),
        host=os.uname().nodename,
        pid=os.getpid(),
        started_ts=time.time_ns(),
        socket=live.socket,
        listen=live.addresses,
        sinks=list(sinks),
    )
    context = SinkContext(
        output=output,
        collector=info.id,
        host=info.host,
        warn=log.warn,
        count_lost=lambda cause, rows: None,  # The fan-out gives each sink its own.
        losses=lambda: {x.name: x.lost for x in fanout.stats() if x.name in sinks},
        announce=announce,
        replaying=True,
    )
    fanout: Fanout = Fanout({"live socket": live} | sinks, context, patient=True)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(lambda: log.stop(time.time_ns(), calibration=[]))
        cleanup.push(lambda interrupted, *_: fanout.close(0 if interrupted else float("inf")))
        fanout.open()
        log.start(output, info, fanout.losses)
        for batch in batches:
            fanout.wait_for_room()
            fanout.put(batch)
    return [sink for sink in fanout.stats() if sink.name in sinks]
