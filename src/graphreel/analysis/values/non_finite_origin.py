"""The node that a launch's NaNs and infinities come from."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from graphreel.analysis.values.non_finite import NonFinite, is_constant, non_finite_masks, scan_view
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch
from graphreel.analysis.values.views import (
    BufferView,
    all_views,
    as_input,
    windows,
    written_windows,
)
from graphreel.model.guesses import is_mask_kernel
from graphreel.spec.frameworks import READ, WRITTEN


@dataclass
class NonFiniteOrigin:
    first: NonFinite | None = None
    lasts: bool = False
    """Whether it leads to a NaN or an infinity in a buffer that outlives the launch."""
    later: int = 0
    """How many later steps it reaches."""
    masks: list[int] = field(default_factory=list)
    """The steps whose -inf was taken for a mask, and those that write a constant they are given."""
    earlier: list[int] = field(default_factory=list)
    """The steps before `first` that make some which do not lead to the lasting ones."""


class _Search:
    """Follows each output back to its origin: the output that was not made from other ones."""

    def __init__(self, stepped: SteppedLaunch, given_dtype: str) -> None:
        self._stepped, self._given_dtype, self._cursor = stepped, given_dtype, StepCursor(stepped)
        self._origins: dict[NonFinite, NonFinite] = {}
        """For each output, in order."""
        self._masks: set[NonFinite] = set()
        """The origins that the program makes on purpose."""
        self._harmful: set[NonFinite] = set()
        """The origins that have led to a NaN or to +inf."""
        self._latest: dict[tuple[int, int], NonFinite] = {}
        """By buffer and pointer, what the last step that wrote there left."""

    def _held(self, view: BufferView) -> NonFinite | None:
        """What an input holds: an earlier output, or else values from before the launch."""
        view = as_input(self._stepped, view)
        if not self._stepped.holds((view.start, view.stop)):
            return None
        whole = windows(view.extent, [view.extent])
        if not (found := scan_view(self._cursor, view, whole, self._given_dtype, before=True)):
            return None
        outputs = reversed(self._origins)
        return next((e for e in outputs if e.address <= found.address < e.stop), found)

    def _inputs(self, views: list[BufferView]) -> Iterator[NonFinite]:
        """Those that need no search of memory come first."""
        yield from filter(None, (self._latest.get(_key(view)) for view in views))
        yield from filter(None, map(self._held, views))

    def _origin_of(self, output: NonFinite, inputs: list[BufferView]) -> NonFinite:
        if is_constant(self._stepped, output):
            self._masks.add(output)
            return output
        from_mask = None
        for held in self._inputs(inputs):
            origin = self._origins.get(held)
            if origin and origin not in self._masks:
                return origin
            if not origin and not held.is_only_negative:
                output.source = held
                return output
            if output.counts.keys() <= held.counts.keys():
                from_mask = from_mask or origin or output
        is_mask = output.stands_among_zeros or is_mask_kernel(self._stepped.kernel(output.step))
        if from_mask or (output.is_only_negative and is_mask):
            self._masks.add(from_mask or output)
        return from_mask or output

    def visit(self, step: int) -> None:
        cursor = self._cursor.move_to(step)
        views = {view: list(written_windows(cursor, view)) for view in all_views(cursor)}
        written = {
            v: scan_view(cursor, v, own, self._given_dtype) for v, own in views.items() if own
        }
        access = {view: view.tensor.access if view.tensor else 0 for view in views}
        inputs = [view for view in views if view not in written and access[view] != WRITTEN]
        # A buffer that is updated in place is an input too. Without facts, that shows only in
        # non-finite values which an earlier step left in it.
        inputs += [view for view in written if access[view] & READ or _key(view) in self._latest]
        for output in filter(None, written.values()):
            self._origins[output] = origin = self._origin_of(output, inputs)
            if not output.is_only_negative:
                self._harmful.add(origin)
        if written and not any(written.values()):
            # A reader that gets finite values from -inf shows that it is a mask.
            held = filter(None, (self._latest.get(_key(view)) for view in inputs))
            origins = (self._origins[each] for each in held if each.is_only_negative)
            self._masks |= {each for each in origins if each.is_only_negative} - self._harmful
        for view, found in written.items():
            if found:
                self._latest[_key(view)] = found
            else:
                self._latest.pop(_key(view), None)

    def _lasts(self, output: NonFinite) -> bool:
        dtype = output.typed.dtype
        bits = dtype.bits(self._cursor.after.read((output.address, output.address + dtype.size)))
        masks = non_finite_masks(dtype, bits).values()
        return not output.view.buffer.is_temporary and any(mask.any() for mask in masks)

    def finish(self, address: int) -> NonFiniteOrigin:
        outputs = {e: origin for e, origin in self._origins.items() if origin not in self._masks}
        lasting = list(filter(self._lasts, outputs))
        wanted = [each for each in lasting if each.address <= address < each.stop][-1:]
        origins = (outputs[each] for each in wanted or lasting or outputs)
        found = NonFiniteOrigin(min(origins, key=lambda each: each.step, default=None))
        found.masks = sorted({each.step for each in self._masks})
        if first := found.first:
            found.lasts = bool(lasting)
            found.later = len({e.step for e, own in outputs.items() if own is first} - {first.step})
            found.earlier = sorted({e.step for e in outputs.values() if e.step < first.step})
        return found


def _key(view: BufferView) -> tuple[int, int]:
    return id(view.buffer), view.origin


def find_origin(stepped: SteppedLaunch, dtype: str = "", address: int = 0) -> NonFiniteOrigin:
    """NaN and +inf always count. -inf counts unless it acts as a mask does.

    It prefers the origin of the value that ends up at `address`, and then of any that lasts.
    """
    search = _Search(stepped, dtype)
    for step in range(len(stepped)):
        if stepped.has_values(step):
            search.visit(step)
    return search.finish(address)
