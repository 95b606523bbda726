"""The bytes of a race, as elements."""

import numpy as np

from graphreel.analysis.values.elements import choose_dtype
from graphreel.analysis.values.node_diff import DifferingElements
from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.analysis.values.views import BufferView, distinct_pointers, views_of
from graphreel.format.values import Buffer, NodeRace


def _view(stepped: SteppedLaunch, race: NodeRace, address: int) -> BufferView:
    values = stepped.values
    step = values.steps[race.second if race.writers[1] else race.first]
    for view in views_of(values.buffers, distinct_pointers(step.pointers)):
        if view.start <= address < view.stop:
            return view
    buffer = next(stepped.buffers_in((address, address + 1)), Buffer(address, race.count))
    return BufferView(buffer, buffer.address, buffer.address, buffer.address + buffer.size)


def race_elements(stepped: SteppedLaunch, race: NodeRace) -> DifferingElements:
    """One value is from the order of the steps, and the other from the swapped order."""
    one, other = (np.frombuffer(each, "u1") for each in (race.in_order, race.swapped))
    differs = one != other
    view = _view(stepped, race, race.address + int(differs.argmax()))
    typed = choose_dtype(
        one | other * (one == 0), differs, stepped.kernel_name(race.second), view.dtype
    )
    dtype, elements = typed.dtype, DifferingElements((view, view), typed)
    places = np.flatnonzero(dtype.bits(one) != dtype.bits(other))
    first = (race.address - view.origin) // dtype.size
    elements.add(first + places, dtype.bits(one)[places], dtype.bits(other)[places])
    elements.count = max(elements.count, race.count // dtype.size)
    return elements
