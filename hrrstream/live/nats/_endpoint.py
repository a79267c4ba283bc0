"""A run on NATS, for `tail`, `top`, `status` and `subscribe`."""

import asyncio
import contextlib
from collections.abc import Iterable

from hrrstream.live._feed import Feed, Gap
from hrrstream.live._states import ProcessState, Snapshot, make_state, shifted
from hrrstream.live.nats._address import NatsAddress
from hrrstream.live.nats._broker import BrokerClient, Json, Missing
from hrrstream.live.nats._membership import Membership, name_silent
from hrrstream.live.nats._messages import Report, Share, unpack_causes
from hrrstream.live.nats._reader import RunReader, first_answer
from hrrstream.live.nats._reorder import ReorderBuffer
from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._filter import Filter
from hrrstream.store.read._alignment import agree_by_host, unaligned

_PATIENCE_SECONDS = 60.0
_SERVERS_APART_NS = 60 * 10**9
"""A margin, since the server that stores the rows may not be the one that clocks are aligned to."""


class NatsEndpoint:
    def __init__(self, address: NatsAddress, credentials: Json) -> None:
        self._address, self._credentials = address, credentials

    def snapshot(self, *, stacks: bool = False, native: bool = False) -> Snapshot:
        """A broker passes on no requests, so the stacks are those that collectors last stored."""
        return asyncio.run(self._snapshot())

    def follow(self, feed: Feed, filter: Filter, from_start: bool) -> None:
        asyncio.run(self._follow(feed, filter, from_start))

    async def _snapshot(self) -> Snapshot:
        async with BrokerClient(self._address, self._credentials) as broker:
            membership = Membership(broker)
            try:
                await first_answer(broker, membership.catch_up)
            except Missing:
                raise Error(f"there is no run {self._address}; check its name") from None
            await membership.cursor.close()
        clocks = {} if self._address.raw_times else agree_by_host(membership.clocks().values())
        notices = [*name_silent(membership.silent_hosts()), *membership.undelivered()]
        states: dict[int, ProcessState] = {}
        # Where two collectors report one process, the one still running knows better.
        for report in sorted(membership.reports.values(), key=lambda x: (not x.ended, x.ts)):
            for state in _states(membership, report):
                states[state.process.process] = shifted(state, clocks.get(report.collector))
        return Snapshot(list(states.values()), notices + self._unaligned(membership))

    def _unaligned(self, membership: Membership) -> list[str]:
        hosts = ((x.host, x.clock) for x in membership.reports.values() if x.processes)
        return [] if self._address.raw_times else unaligned(hosts)

    async def _skip_to(self, ts: int | None, reader: RunReader, broker: BrokerClient) -> bool:
        """Skips the messages stored well before `ts`, and returns whether there were any.

        A row is stored after it ends, so those messages have no later row. That holds only if the
        rows' times are on the broker's clock.
        """
        reports = reader.membership.reports.values()
        if ts is None or self._address.raw_times or not all(x.clock for x in reports):
            return False
        since = ts - _SERVERS_APART_NS
        await first_answer(broker, lambda: reader.cursor.rewind(reader.cursor.broker_now() - since))
        return reader.cursor.position >= reader.cursor.first_kept

    async def _follow(self, feed: Feed, filter: Filter, from_start: bool) -> None:
        async with BrokerClient(self._address, self._credentials) as broker:
            reader = RunReader(broker, Share(), feed.tell, _PATIENCE_SECONDS)
            begun = await reader.join()
            skips = begun and from_start and await self._skip_to(feed.since_ts, reader, broker)
            order = ReorderBuffer(from_start=(from_start and not skips) or not begun)
            if begun and not from_start:
                if reader.membership.is_over(_PATIENCE_SECONDS):
                    feed.tell(f"the run {self._address} has ended; --from-start shows its events")
                    return
                if feed.recent_ns:
                    await first_answer(broker, lambda: reader.cursor.rewind(feed.recent_ns))
                    feed.catching_up.add(self)
                else:
                    await _skip_the_past(reader, order)
            feed.mark_ready()
            for notice in self._unaligned(reader.membership):
                feed.tell(notice)

            def give(items: Iterable[Batch | Gap]) -> None:
                for item in items:
                    if isinstance(item, Gap):
                        feed.tell(Gap(item.count, not filter, item.cause))
                    else:
                        feed.put_matching(item, filter, wait=from_start or bool(feed.catching_up))

            async with contextlib.aclosing(reader.batches()) as batches:
                async for batch in batches:
                    feed.sleep(0)
                    if batch is not None and filter.admits(batch.process):
                        if not self._address.raw_times and (clock := await reader.clock_of(batch)):
                            feed.clocks[batch.collector] = clock
                        give(order.add(batch))
                    if reader.caught_up:
                        give(order.release())
                    if reader.caught_up or reader.cursor.position >= reader.cursor.last_at_start:
                        feed.catching_up.discard(self)
            for notice in (*reader.membership.undelivered(), *self._unaligned(reader.membership)):
                feed.tell(notice)


async def _skip_the_past(reader: RunReader, order: ReorderBuffer) -> None:
    for report in reader.membership.reports.values():
        for spans, entry in reader.membership.processes(report):
            order.skip((report.collector, spans.process.process), entry.next_seq)
    await reader.cursor.close()
    reader.cursor.position = reader.cursor.last_at_start


def _states(membership: Membership, report: Report) -> Iterable[ProcessState]:
    heard = not (report.ended or membership.is_silent(report))
    for spans, entry in membership.processes(report):
        liveness, as_of_ts = entry.state, report.ts
        if liveness == "dead":
            as_of_ts = spans.process.end_ts or entry.last_event_ts or as_of_ts
        elif heard:
            as_of_ts += membership.age_ns(report)
        else:
            liveness = "unknown"
        facts = entry.last_event_ts, entry.rss_bytes, entry.counters
        state = make_state(
            spans, liveness, as_of_ts, *facts, unpack_causes(entry.causes), entry.moved_ts
        )
        state.stored = liveness == "unknown"
        yield state
