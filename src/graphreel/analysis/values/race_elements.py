"""The bytes of a race, as elements."""

import numpy as np

from graphreel.analysis.values.differing_elements import DifferingElements
from graphreel.analysis.values.elements import choose_dtype
from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.analysis.values.views import view_at
from graphreel.format.values import NodeRace


def race_elements(stepped: SteppedLaunch, race: NodeRace) -> DifferingElements:
    """One value is from the order of the steps, and the other from the swapped order."""
    one, other = (np.frombuffer(each, "u1") for each in (race.in_order, race.swapped))
    differs, writer = one != other, race.second if race.writers[1] else race.first
    view = view_at(stepped, writer, race.address + int(differs.argmax()))
    fuller = np.where(one, one, other)
    typed = choose_dtype(fuller, differs, stepped.kernel(race.second), view.dtype)
    dtype, elements = typed.dtype, DifferingElements((view, view), typed)
    indices = np.flatnonzero(dtype.bits(one) != dtype.bits(other))
    first = (race.address - view.origin) // dtype.size
    elements.add(first + indices, dtype.bits(one)[indices], dtype.bits(other)[indices])
    elements.count = max(elements.count, race.count // dtype.size)
    return elements
