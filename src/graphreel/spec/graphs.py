"""Graphs as wholes: edges, captures, executable graphs and user objects."""

from graphreel.spec.effects import Effect
from graphreel.spec.operation import Operation


def simple_operation(
    name: str,
    inputs: str,
    call: str,
    observers: str = "",
    effects: Effect = Effect.NONE,
    destroys: str | None = None,
) -> Operation:
    """An operation without outputs, whose functions differ only in the vendor's prefix."""
    return Operation(
        name,
        inputs,
        cuda=f"cu{call}",
        hip=f"hip{call}",
        observers=observers,
        effects=effects,
        destroys=destroys,
    )


def _edges(verb: str) -> Operation:
    ends = f"Graph{verb}Dependencies(graph, dependencies[], dependents[], #dependencies)"
    with_data = "graph, dependencies[], dependents[], edge_data[], #dependencies"
    return Operation(
        f"{verb.lower()}_edges",
        "graph dependencies dependents edge_data",
        cuda=[f"cu{ends}", f"cuGraph{verb}Dependencies_v2({with_data})"],
        hip=f"hip{ends}",
        effects=Effect.EDITS_EDGES,
    )


_CAPTURE_TO_GRAPH = "(stream, graph, dependencies[], edge_data[], #dependencies, capture_mode)"
_CAPTURE_DEPENDENCIES = "(stream, dependencies[], #dependencies, flags:4)"
_OLD_INSTANTIATE = "(&executable, graph, &error_node, _, _)"
_OLD_UPDATE = "GraphExecUpdate(executable, graph, &error_node, &update_result)"
_USER_OBJECT = "UserObjectCreate(&user_object, user_data, callback, count, flags:4)"

GRAPH_OPERATIONS = [
    Operation(
        "create_graph",
        "flags",
        creates="graph",
        cuda="cuGraphCreate(&graph, flags:4)",
        hip="hipGraphCreate(&graph, flags:4)",
        effects=Effect.CREATES_GRAPH,
    ),
    Operation(
        "clone_graph",
        "source_graph",
        finds="graph",
        cuda="cuGraphClone(&graph, source_graph)",
        hip="hipGraphClone(&graph, source_graph)",
        observers="copies loans",
        effects=Effect.CREATES_GRAPH | Effect.COPIES_GRAPH,
    ),
    simple_operation("destroy_graph", "graph", "GraphDestroy(graph)", destroys="graph"),
    simple_operation(
        "destroy_node",
        "node",
        "GraphDestroyNode(node)",
        effects=Effect.REMOVES_NODE,
        destroys="node",
    ),
    Operation(
        "get_kernel_node",
        "node",
        cuda=[f"cuGraphKernelNodeGetParams{end}(node, _)" for end in ("_v2", "")],
        hip="hipGraphKernelNodeGetParams(node, _)",
        observers="loan",
        replay="setup",
    ),
    _edges("Add"),
    _edges("Remove"),
    simple_operation(
        "set_node_attribute",
        "node attributes",
        "GraphKernelNodeSetAttribute(node, $attribute_id:4, $attribute_value)",
        effects=Effect.EDITS_ATTRIBUTES | Effect.OPTIONAL,
    ),
    Operation(
        "copy_node_attributes",
        "node source_node",
        cuda="cuGraphKernelNodeCopyAttributes(node, source_node)",
        hip="hipGraphKernelNodeCopyAttributes(source_node, node)",
        effects=Effect.EDITS_ATTRIBUTES,
    ),
    Operation(
        "create_condition",
        "graph value flags",
        creates="condition",
        cuda="cuGraphConditionalHandleCreate(&condition, graph, $context, value:4, flags:4)",
    ),
    Operation(
        "begin_capture",
        "stream capture_mode",
        creates="graph",
        cuda=[
            "cuStreamBeginCapture_v2[_ptsz](stream, capture_mode)",
            "!cuStreamBeginCapture[_ptsz](stream)",
        ],
        hip="hipStreamBeginCapture[_spt](stream, capture_mode)",
        observers="capture_begin",
        effects=Effect.BEGINS_CAPTURE | Effect.CREATES_GRAPH,
    ),
    Operation(
        "begin_capture_to_graph",
        "stream graph dependencies edge_data capture_mode",
        cuda=f"cuStreamBeginCaptureToGraph[_ptsz]{_CAPTURE_TO_GRAPH}",
        hip=f"hipStreamBeginCaptureToGraph{_CAPTURE_TO_GRAPH}",
        observers="capture_begin",
        effects=Effect.BEGINS_CAPTURE,
    ),
    Operation(
        "begin_recapture",
        "stream graph capture_mode",
        cuda="cuStreamBeginRecaptureToGraph[_ptsz](stream, capture_mode, graph, _, _)",
        observers="capture_begin",
        effects=Effect.BEGINS_CAPTURE,
    ),
    Operation(
        "end_capture",
        "stream",
        finds="graph",
        cuda="cuStreamEndCapture[_ptsz](stream, &graph)",
        hip="hipStreamEndCapture[_spt](stream, &graph)",
        observers="capture capture_end",
        effects=Effect.ENDS_CAPTURE,
    ),
    Operation(
        "set_capture_dependencies",
        "stream dependencies edge_data flags",
        cuda=[
            f"cuStreamUpdateCaptureDependencies[_ptsz]{_CAPTURE_DEPENDENCIES}",
            """cuStreamUpdateCaptureDependencies_v2[_ptsz](
                stream, dependencies[], edge_data[], #dependencies, flags:4)""",
        ],
        hip=f"hipStreamUpdateCaptureDependencies{_CAPTURE_DEPENDENCIES}",
        observers="capture",
    ),
    simple_operation(
        "set_capture_mode",
        "capture_mode",
        "ThreadExchangeStreamCaptureMode($exchanged_mode)",
        effects=Effect.CONFIGURES_THREAD,
    ),
    Operation(
        "instantiate",
        "graph instantiate_flags stream",
        creates="executable",
        outputs="error_node instantiate_result",
        cuda=[
            "cuGraphInstantiateWithFlags(&executable, graph, instantiate_flags); ~stream",
            """cuGraphInstantiateWithParams[_ptsz](
                &executable, graph, *CUDA_GRAPH_INSTANTIATE_PARAMS)""",
            f"cuGraphInstantiate_v2{_OLD_INSTANTIATE}; ~stream",
            f"cuGraphInstantiate{_OLD_INSTANTIATE}; ~stream",
        ],
        hip=[
            "hipGraphInstantiateWithFlags(&executable, graph, instantiate_flags); ~stream",
            "hipGraphInstantiateWithParams(&executable, graph, *hipGraphInstantiateParams)",
            f"hipGraphInstantiate{_OLD_INSTANTIATE}; ~stream",
        ],
        observers="executable loans timing",
        effects=Effect.LOADS_GRAPH,
    ),
    Operation(
        "update_graph",
        "executable graph",
        outputs="update_result error_node error_from_node",
        cuda=[
            "cuGraphExecUpdate_v2(executable, graph, *CUgraphExecUpdateResultInfo)",
            f"cu{_OLD_UPDATE}",
        ],
        hip=f"hip{_OLD_UPDATE}",
        observers="executable loans timing",
        effects=Effect.LOADS_GRAPH | Effect.UPDATES_EXECUTABLE,
    ),
    simple_operation(
        "enable_node",
        "executable node enabled",
        "GraphNodeSetEnabled(executable, node, enabled)",
        "timing",
        effects=Effect.UPDATES_EXECUTABLE,
    ),
    Operation(
        "upload_graph",
        "executable stream",
        cuda="cuGraphUpload[_ptsz](executable, stream)",
        hip="hipGraphUpload(executable, stream)",
        effects=Effect.OPTIONAL,
    ),
    Operation(
        "launch_graph",
        "executable stream",
        cuda="cuGraphLaunch[_ptsz](executable, stream)",
        hip="hipGraphLaunch[_spt](executable, stream)",
        observers="capture captured_node source_hash snapshot small_copy local timing",
        kind="child",
        verb="run",
        effects=Effect.MAY_BLOCK,
    ),
    simple_operation(
        "destroy_executable",
        "executable",
        "GraphExecDestroy(executable)",
        "executable timing",
        destroys="executable",
    ),
    simple_operation(
        "trim_graph_memory", "device", "DeviceGraphMemTrim(device)", effects=Effect.OPTIONAL
    ),
    Operation(
        "create_user_object",
        "user_data callback count flags",
        creates="user_object",
        cuda=f"cu{_USER_OBJECT}",
        hip=f"hip{_USER_OBJECT}",
    ),
    simple_operation(
        "retain_user_object",
        "user_object count",
        "UserObjectRetain(user_object, count)",
        effects=Effect.RETAINS,
    ),
    simple_operation(
        "release_user_object",
        "user_object count",
        "UserObjectRelease(user_object, count)",
        destroys="user_object",
    ),
    simple_operation(
        "attach_user_object",
        "graph user_object count flags",
        "GraphRetainUserObject(graph, user_object, count, flags:4)",
    ),
    simple_operation(
        "detach_user_object",
        "graph user_object count",
        "GraphReleaseUserObject(graph, user_object, count)",
    ),
]
