"""The flags in what frameworks tell the recorder. `tracer/csrc/scopes.h` has the same numbers."""

# A call's `tensors` are pairs of words: the address, then `type << TYPE_SHIFT | flags`.
TYPE_SHIFT = 8
READ = 1
"""The op only reads the tensor."""
WRITTEN = 2
"""The op writes the tensor, and may read it first."""
ON_HOST = 4

# The flags of `allocate_block`.
SHARED_POOL = 1
"""The allocator does not keep a block that a capture used for that capture's graph."""

# The flags of `name_tensor`. The low bits say what holds the tensor, from the best name down.
HOLDER_MASK = 3
MODULE_STATE, ATTRIBUTE, VARIABLE = 0, 1, 2
"""A parameter, buffer or optimizer state; another member of an object; a Python variable."""
ASSIGNED = 4
"""The call is the assignment itself. Otherwise the name was found by a search at a capture."""
LAST_ASSIGNMENT = 8
"""The name changes so often that later assignments are not recorded."""
IN_MODULE = 16
"""A module was running, as when its `forward` keeps an input or rebuilds a cache."""
