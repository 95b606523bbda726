"""The bytes of a race, as elements."""

import numpy as np

from graphreel.analysis.values.comparing import Elements
from graphreel.analysis.values.elements import choose_dtype
from graphreel.analysis.values.stepped import Stepped
from graphreel.analysis.values.views import View, distinct_pointers, views_of
from graphreel.format.values import Buffer, Race


def _view(stepped: Stepped, race: Race, address: int) -> View:
    values = stepped.values
    step = values.steps[race.second if race.writers[1] else race.first]
    for view in views_of(values.buffers, distinct_pointers(step.pointers)):
        if view.start <= address < view.stop:
            return view
    buffer = next(stepped.buffers_in((address, address + 1)), Buffer(address, race.count))
    return View(buffer, buffer.address, buffer.address, buffer.address + buffer.size)


def race_elements(stepped: Stepped, race: Race) -> Elements:
    """One value is from the order of the steps, and the other from the swapped order."""
    one, other = (np.frombuffer(each, "u1") for each in (race.in_order, race.swapped))
    differs = one != other
    view = _view(stepped, race, race.address + int(differs.argmax()))
    typed = choose_dtype(
        one | other * (one == 0), differs, stepped.kernel_name(race.second), view.dtype
    )
    dtype, elements = typed.dtype, Elements((view, view), typed)
    places = np.flatnonzero(dtype.bits(one) != dtype.bits(other))
    first = (race.address - view.origin) // dtype.size
    elements.add(first + places, dtype.bits(one)[places], dtype.bits(other)[places])
    elements.count = max(elements.count, race.count // dtype.size)
    return elements
