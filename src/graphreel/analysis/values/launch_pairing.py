"""Which launches of two traces are the same one."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

import numpy as np

from graphreel.model.run import Run


def launch_number(run: Run, row: int) -> int:
    """From 1, as `record --launch` counts."""
    return int(np.searchsorted(run.launches.row, row)) + 1


def _keys(run: Run, row: int) -> tuple[Hashable, ...]:
    """Ways to know a launch again, the surest first."""
    executable, number = run.calls.value("executable", row), launch_number(run, row)
    holders = run.executable(executable, row).all_param_rows()
    kernels = run.trace.definitions.kernels
    work = tuple(sorted(kernels[each].name for each in run.calls.at("kernel", holders).tolist()))
    turn = np.count_nonzero(run.launches.executable[:number] == executable)
    return (work, number), (work, turn), number


def pair_launches(
    run: Run, rows: Sequence[int], other: Run, other_rows: Sequence[int]
) -> list[tuple[int, int]]:
    """Gives places among the rows. Threads or one more warm-up shift the launches' numbers.

    If no two have anything in common, they pair in order.
    """
    own = {place: _keys(run, row) for place, row in enumerate(rows)}
    others = {place: _keys(other, row) for place, row in enumerate(other_rows)}
    pairs = []
    for way in range(3):
        waiting = defaultdict[Hashable, deque[int]](deque)
        for place, keys in others.items():
            waiting[keys[way]].append(place)
        for place, keys in list(own.items()):
            if twins := waiting[keys[way]]:
                pairs.append((place, twins.popleft()))
                del own[place], others[pairs[-1][1]]
    return sorted(pairs) or [(place, place) for place in range(min(len(rows), len(other_rows)))]
