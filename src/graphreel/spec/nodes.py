"""Adding a node of each kind, setting it in a graph, and updating it in an executable graph."""

from collections.abc import Iterator, Sequence

from graphreel.spec.effects import Effect
from graphreel.spec.operation import Operation, Verb
from graphreel.spec.structs import STRUCTS

KERNEL = "kernel grid_x grid_y grid_z block_x block_y block_z shared_bytes arguments"
MEMCPY = """
    destination source width height depth destination_type source_type
    destination_x destination_y destination_z destination_pitch destination_height
    source_x source_y source_z source_pitch source_height
"""
MEMSET = "destination value element_size width height pitch"
BATCH = "destinations sources sizes"
ONE_ROW = "height=1 depth=1 ~source_pitch ~source_height ~destination_pitch ~destination_height"
TO_SYMBOL = "$destination_symbol, source, width, $destination_offset, $direction:4"
FROM_SYMBOL = "destination, $source_symbol, width, $source_offset, $direction:4"
NO_SEMAPHORES = "the semaphore belongs to another program"

_ADD = "&node, graph, dependencies[], #dependencies"
_ADD_WITH_DATA = "&node, graph, dependencies[], edge_data[], #dependencies"
_LEADING: dict[Verb, str] = {"add": _ADD, "set": "node", "update": "executable, node"}

# The functions that take any kind of node, in a tagged union.
_GENERIC: dict[Verb, tuple[list[str], list[str]]] = {
    "add": (
        [
            f"cuGraphAddNode({_ADD}",
            f"cuGraphAddNode_v2({_ADD_WITH_DATA}",
            f"cuGraphAddNode_v3({_ADD_WITH_DATA}",
        ],
        [f"hipGraphAddNode({_ADD}"],
    ),
    "set": (
        ["cuGraphNodeSetParams(node", "cuGraphNodeSetParams_v2(node"],
        ["hipGraphNodeSetParams(node"],
    ),
    "update": (
        ["cuGraphExecNodeSetParams(executable, node"],
        ["hipGraphExecNodeSetParams(executable, node"],
    ),
}

# For each verb, lines of the form `function(trailing parameters); what it implies`.
Functions = dict[Verb, Sequence[str]]


def _named(
    prefix: str, stem: str, rest: str, setter: str = "SetParams", end: str = ""
) -> Functions:
    """The three functions of a kind whose names follow the vendors' pattern."""
    return {
        "add": [f"{prefix}GraphAdd{stem}Node{end}{rest}"],
        "set": [f"{prefix}Graph{stem}Node{setter}{end}{rest}"],
        "update": [f"{prefix}GraphExec{stem}Node{setter}{end}{rest}"],
    }


def _both(*families: Functions) -> Functions:
    return {verb: [line for each in families for line in each.get(verb, ())] for verb in _LEADING}


def _bindings(verb: Verb, own: Functions, generic: list[str], arm: str) -> list[str]:
    lines = [line.replace("(", f"({_LEADING[verb]}, ", 1) for line in own.get(verb, ())]
    return lines + [f"{start}, *{arm})" for start in generic if arm in STRUCTS]


def _kind(
    kind: str,
    fields: str,
    cuda: Functions,
    hip: Functions,
    verbs: Sequence[Verb] = ("add", "set", "update"),
    creates: str = "",
    outputs: str = "",
    observers: str = "",
    why_skipped: str = "",
) -> Iterator[Operation]:
    for verb in verbs:
        adds = verb == "add"
        all_observers = "executable" if verb == "update" else f"{observers} contents"
        effects = Effect.UPDATES_EXECUTABLE if verb == "update" else Effect.NONE
        if kind == "child":
            all_observers += " loans"
            effects |= Effect.COPIES_GRAPH
        if (verb, kind) == ("set", "kernel"):
            all_observers += " loan"
        handles = "graph dependencies edge_data" if adds else _LEADING[verb].replace(",", "")
        yield Operation(
            f"{verb}_{kind}_node",
            f"{handles} {fields}",
            creates=f"node {creates}" if adds else "",
            outputs=outputs if adds else "",
            cuda=_bindings(verb, cuda, _GENERIC[verb][0], f"CUgraphNodeParams/{kind}"),
            hip=_bindings(verb, hip, _GENERIC[verb][1], f"hipGraphNodeParams/{kind}"),
            observers=all_observers,
            kind=kind,
            verb=verb,
            allocates="graph" if kind == "alloc" else None,
            frees=kind == "free",
            effects=effects,
            replay="skip" if why_skipped else "call",
            why_skipped=why_skipped,
        )


def _plain(kind: str, fields: str, stem: str, rest: str, setter: str) -> Iterator[Operation]:
    return _kind(kind, fields, _named("cu", stem, rest, setter), _named("hip", stem, rest, setter))


def _semaphores(kind: str, stem: str) -> Iterator[Operation]:
    cuda, hip = (_named(prefix, f"ExternalSemaphores{stem}", "(_)") for prefix in ("cu", "hip"))
    return _kind(kind, "", cuda, hip, why_skipped=NO_SEMAPHORES)


NODE_OPERATIONS = [
    *_kind(
        "kernel",
        KERNEL,
        cuda=_both(
            _named("cu", "Kernel", "(*CUDA_KERNEL_NODE_PARAMS_v2)", end="_v2"),
            _named("cu", "Kernel", "(*CUDA_KERNEL_NODE_PARAMS_v1)"),
        ),
        hip=_named("hip", "Kernel", "(*hipKernelNodeParams)"),
    ),
    *_kind(
        "memcpy",
        MEMCPY,
        cuda={
            **_named("cu", "Memcpy", "(*CUDA_MEMCPY3D, $context)"),
            "set": ["cuGraphMemcpyNodeSetParams(*CUDA_MEMCPY3D)"],
        },
        # The driver-style functions come last: HIP's update crashes on the nodes that they make.
        hip=_both(
            _named(
                "hip", "Memcpy", f"(destination, source, width, $direction:4); {ONE_ROW}", end="1D"
            ),
            _named("hip", "Memcpy", "(*hipMemcpy3DParms)"),
            _named("!hip", "Memcpy", f"({TO_SYMBOL}); {ONE_ROW}", end="ToSymbol"),
            _named("!hip", "Memcpy", f"({FROM_SYMBOL}); {ONE_ROW}", end="FromSymbol"),
            {
                **_named("hipDrv", "Memcpy", "(*HIP_MEMCPY3D, $context)"),
                "set": ["hipDrvGraphMemcpyNodeSetParams(*HIP_MEMCPY3D)"],
            },
        ),
    ),
    *_kind(
        "memset",
        MEMSET,
        cuda={
            **_named("cu", "Memset", "(*CUDA_MEMSET_NODE_PARAMS, $context)"),
            "set": ["cuGraphMemsetNodeSetParams(*CUDA_MEMSET_NODE_PARAMS)"],
        },
        hip=_both(
            _named("hip", "Memset", "(*hipMemsetParams)"),
            {**_named("!hipDrv", "Memset", "(*HIP_MEMSET_NODE_PARAMS, $context); <7"), "set": []},
            {**_named("!hipDrv", "Memset", "(*hipMemsetParams, $context)"), "set": []},
        ),
    ),
    *_kind(
        "host",
        "callback user_data",
        cuda=_named("cu", "Host", "(*CUDA_HOST_NODE_PARAMS)"),
        hip=_named("hip", "Host", "(*hipHostNodeParams)"),
    ),
    *_kind(
        "child",
        "source_graph ownership",
        cuda={**_named("cu", "ChildGraph", "(source_graph)"), "set": []},
        hip={**_named("hip", "ChildGraph", "(source_graph)"), "set": []},
        observers="copies",
    ),
    *_kind("empty", "", _named("cu", "Empty", "()"), _named("hip", "Empty", "()"), verbs=["add"]),
    *_plain("wait_event", "event", "EventWait", "(event)", "SetEvent"),
    *_plain("record_event", "event", "EventRecord", "(event)", "SetEvent"),
    *_semaphores("signal_semaphore", "Signal"),
    *_semaphores("wait_semaphore", "Wait"),
    *_kind(
        "alloc",
        "size allocation_type handle_types location device access",
        cuda=_named("cu", "MemAlloc", "(*CUDA_MEM_ALLOC_NODE_PARAMS)"),
        hip=_named("hip", "MemAlloc", "(*hipMemAllocNodeParams)"),
        verbs=["add"],
        outputs="address",
    ),
    *_kind(
        "free",
        "address",
        cuda=_named("cu", "MemFree", "(address)"),
        hip=_both(_named("hip", "MemFree", "(address)"), _named("hipDrv", "MemFree", "(address)")),
        verbs=["add"],
    ),
    *_kind(
        "memory_ops",
        "operations flags",
        cuda=_named("cu", "BatchMemOp", "(*CUDA_BATCH_MEM_OP_NODE_PARAMS)"),
        hip=_named("hip", "BatchMemOp", "(*hipBatchMemOpNodeParams)"),
    ),
    *_kind("conditional", "condition condition_type count", {}, {}, ["add"], creates="bodies"),
    *_kind("memcpy_batch", BATCH, {}, {}, why_skipped="a batch's attributes are not recorded"),
]
