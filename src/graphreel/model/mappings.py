"""What became of mapped memory: whether its addresses stayed reserved, and which pages are new."""

from functools import cached_property

import numpy as np

from graphreel.format.array_types import CallRows, Mask
from graphreel.model.address_ranges import as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, Timeline, factorize, hash_rows, next_rows, take_or
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run
from graphreel.spec.effects import Effect


class Mappings:
    """The arrays are indexed like `Allocations`."""

    def __init__(self, run: Run) -> None:
        self._run, self._allocations = run, run.derived(Allocations)
        self._mapped = np.flatnonzero(self._allocations.is_kind("mapped"))

    def _final_address_frees(self) -> CallRows:
        """Leaves out those after which the program asked for the same address, and got it."""
        calls = self._run.calls
        frees = successful_rows(calls, "free_addresses")
        reserves = successful_rows(calls, "reserve_addresses")
        addresses = calls.at("address", np.append(frees, reserves))
        keys = factorize(addresses)[1]
        following = Timeline(keys[len(frees) :], reserves).next(keys[: len(frees)], frees)
        is_wanted = calls.at("wanted_address", reserves) == addresses[len(frees) :]
        return np.compress(~take_or(is_wanted, following, False), frees)

    @cached_property
    def address_given_up(self) -> CallRows:
        """The call that freed each mapping's reservation after it was mapped, or NEVER."""
        calls, allocations = self._run.calls, self._allocations
        rows = self._final_address_frees()
        begins, sizes = (as_addresses(calls.at(name, rows)) for name in ("address", "size"))
        first, range_index = factorize(hash_rows(begins, sizes))
        mappings, ranges = self._run.limits.overlaps(
            allocations.ranges_of(self._mapped),
            (np.zeros(len(first), np.int64), begins[first], (begins + sizes)[first]),
            "mappings in freed reservations",
        )
        mappings, given_up = self._mapped[mappings], np.full(len(allocations), NEVER)
        frees = next_rows(range_index, rows, ranges, allocations.allocated[mappings])
        np.minimum.at(given_up, mappings, frees)
        return given_up

    @cached_property
    def has_new_pages(self) -> Mask:
        """Whether it is the first mapping of memory that the process created and did not share."""
        calls, rows = self._run.calls, self._allocations.allocated[self._mapped]
        is_private = np.zeros(len(self._run.trace.handles["physical"]), bool)
        is_private[calls.at("physical", successful_rows(calls, "create_physical"))] = True
        is_private[calls.at("physical", calls.rows(Effect.SHARES_MEMORY, "bind_multicast"))] = False
        physical = calls.at("physical", rows)
        # Pages that are mapped at two addresses can be filled through either.
        addresses, _ = factorize(hash_rows(physical, self._allocations.address[self._mapped]))
        is_private &= np.bincount(physical[addresses], minlength=len(is_private)) == 1
        first, _ = factorize(physical)
        is_new = np.zeros(len(self._allocations), bool)
        is_new[self._mapped[first]] = is_private[physical[first]]
        return is_new
