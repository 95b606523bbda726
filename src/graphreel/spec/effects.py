"""What a call means, beyond its fields. Analyses ask for these, and never go by a call's name."""

from enum import Flag, auto


class Effect(Flag):
    """`calls.mask` and `calls.rows` take one, or several joined by `|` for "any of them"."""

    NONE = 0

    WAITS_FOR_DEVICE = auto()
    """The host waits for all earlier work, except where `Operation.no_wait_for` says otherwise."""
    WAITS_FOR_STREAM = auto()
    """If the call succeeds, the earlier work on `stream` is done."""
    WAITS_FOR_EVENT = auto()
    """If the call succeeds, the work before the last record of `event` is done."""
    SYNCHRONIZES = auto()
    """Blocking the host is all that it does."""
    QUERIES = auto()
    """It answers NOT_READY instead of blocking."""
    MAY_BLOCK = auto()
    """It does something else, but can block: for example, when the stream's queue is full."""

    RECORDS_EVENT = auto()
    """It records `event` on `stream`."""
    RECORDS_DEVICE_EVENT = auto()
    """It records `event` after the work of all streams."""
    STREAM_WAITS_FOR_EVENT = auto()
    """Later work on `stream` waits for `event`. The host does not."""
    STREAM_WAITS = auto()
    """Later work waits for something else: a value, a semaphore, an event of the whole device."""
    HIDDEN_ORDER = auto()
    """It orders work in a way that the model does not follow, such as a flag in memory."""
    SIGNALS_HOST = auto()
    """Through it the host can learn how far a stream has come."""

    CREATES_GRAPH = auto()
    BEGINS_CAPTURE = auto()
    ENDS_CAPTURE = auto()
    EDITS_EDGES = auto()
    REMOVES_NODE = auto()
    EDITS_ATTRIBUTES = auto()
    """It changes the launch attributes of a kernel node."""
    LOADS_GRAPH = auto()
    """It gives `executable` the parameters of all of `graph`: an instantiation or an update."""
    COPIES_GRAPH = auto()
    """It takes a copy of `source_graph`, so later edits of that graph do not reach the copy."""
    UPDATES_EXECUTABLE = auto()
    OPTIONAL = auto()
    """A graph computes the same without it."""

    CONFIGURES = auto()
    """It sets something that holds for later calls, until a call of its kind sets it again."""
    CONFIGURES_PROCESS = auto()
    """Any later call of any thread can depend on it."""
    CONFIGURES_THREAD = auto()
    """It sets something for the calling thread's later calls."""
    CONTEXT_STACK = auto()
    """It pushes or pops the calling thread's current context."""
    RETAINS = auto()
    """It adds a reference to the object that it names."""

    VIRTUAL_MEMORY = auto()
    """It is part of the API that reserves addresses and maps physical memory there."""
    FIXED_ADDRESS = auto()
    """It allocates at an address that the caller chose."""
    SHARES_MEMORY = auto()
    """It imports memory from another process, or exports memory to one."""
    HINT = auto()
    """It changes speed, and no result."""

    RANGE = auto()
    """It begins or ends an NVTX or ROCTX range."""
    MARK = auto()
    """It marks one moment."""

    # Groups, for "any of them".
    HOST_WAITS = WAITS_FOR_DEVICE | WAITS_FOR_STREAM | WAITS_FOR_EVENT
    SYNCHRONIZES_OR_QUERIES = SYNCHRONIZES | QUERIES
    STREAM_EVENTS = RECORDS_EVENT | STREAM_WAITS_FOR_EVENT
    EDITS_TOPOLOGY = EDITS_EDGES | REMOVES_NODE
