"""Which work can run at the same time as which graph launches."""

from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import CallRows, HandleIds
from graphreel.model.arrays import indices_by_key
from graphreel.model.happens_before import MOST_STEPS
from graphreel.model.run import Run
from graphreel.model.stream_order import StreamOrder, eager_work

# Enough for some dozens of streams that are busy throughout, or thousands that come and go.
_SPARE_STEPS, _STEPS_FOR_A_CALL = 200_000_000, 100


class ConcurrentWork(NamedTuple):
    """Calls, each with a stream whose launches from start up to stop it is not ordered against."""

    row: CallRows
    stream: HandleIds
    start: CallRows
    stop: CallRows


def concurrent_work(run: Run) -> ConcurrentWork:
    """All the work that is unordered with some graph launch."""
    rows, found = run.derived(eager_work), [ConcurrentWork(*[np.zeros(0, np.int32)] * 4)]
    streams = run.calls.at("stream", rows)
    launches = np.flatnonzero(run.calls.at("executable", rows))
    if not len(launches) or streams.min() == streams.max():
        return found[0]
    order = run.derived(StreamOrder)
    finished, happens_before = order.assumed_finished(rows), order.happens_before
    all_finished = np.maximum.accumulate(finished)
    by_stream, steps = indices_by_key(streams[launches], 0), 0
    for stream in np.flatnonzero(by_stream.lengths).tolist():
        own = launches[by_stream[stream]]
        own_rows, own_finished = rows[own], finished[own]
        window = slice(
            np.searchsorted(all_finished, own_rows[0]), np.searchsorted(rows, own_finished[-1])
        )
        others = np.flatnonzero(streams[window] != stream) + window.start
        first = np.searchsorted(own_finished, rows[others])
        stop = np.searchsorted(own_rows, finished[others], "right")
        others, first, stop = (each[first < stop] for each in (others, first, stop))
        steps += window.stop - window.start
        if steps + happens_before.steps > _SPARE_STEPS + _STEPS_FOR_A_CALL * len(run.calls):
            run.limits.report("the order between very many streams", _SPARE_STEPS)
            break
        if not len(others):
            continue
        asked = stream, streams[others], rows[others]
        first = np.maximum(
            first, np.searchsorted(own_rows, happens_before.last_before(*asked), "right")
        )
        stop = np.minimum(stop, np.searchsorted(own_rows, happens_before.first_after(*asked)))
        others, first, stop = (each[first < stop] for each in (others, first, stop))
        lane = np.full(len(others), stream)
        columns = rows[others], lane, own_rows[first], own_rows[stop - 1] + 1
        found.append(ConcurrentWork(*(each.astype(np.int32) for each in columns)))
    if not happens_before.is_exact:
        run.limits.report("the order along very long chains of streams", MOST_STEPS)
        return found[0]
    return ConcurrentWork(*map(np.concatenate, zip(*found, strict=True)))
