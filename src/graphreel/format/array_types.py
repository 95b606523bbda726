"""Names for NumPy arrays that say what they hold. To the type checker they are all the same."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""Only for code that works on any kind of array."""

CallRows: TypeAlias = Array
"""Positions of calls in the trace's columns."""
CallNumbers: TypeAlias = Array
"""The numbers by which users know calls."""
HandleIds: TypeAlias = Array
"""1, 2, … for each kind of handle in order of creation, with 0 for none."""
NodeIds: TypeAlias = Array
GraphIds: TypeAlias = Array
ExecIds: TypeAlias = Array
KernelIds: TypeAlias = Array
"""Indices into the trace's kernels."""

Indices: TypeAlias = Array
"""Positions in another array."""
Mask: TypeAlias = Array
"""A boolean for each element of another array."""
Counts: TypeAlias = Array
Hashes: TypeAlias = Array
Accesses: TypeAlias = Array
"""READ, WRITTEN, both or 0, for each pointer."""

Addresses: TypeAlias = Array
Sizes: TypeAlias = Array
"""In bytes."""
Bytes: TypeAlias = Array
Words: TypeAlias = Array
"""Values of 8 bytes."""
Nanoseconds: TypeAlias = Array
