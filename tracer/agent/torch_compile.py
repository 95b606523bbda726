"""torch.compile: the modules and source lines that each kernel was made from.

Inductor's generated Python names the nodes of Dynamo's graph in a comment before each launch. Both
are there also when the kernels come from the cache, and no setting of the compiler has to change.
"""

import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import pytorch, recorder, tensor_names

_COMMENT = re.compile(r"\s+# .*Source Nodes: \[(.*?)\], Original ATen: \[(.*?)\]")
_LAUNCH = re.compile(r"\.run\(|extern_kernels\.|torch\.ops\.|\baten\.")
_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)')
_IS_BACKWARD = re.compile(r"# AOT ID: \['\d+_backward'\]")


class SourceNode(NamedTuple):
    module: str
    """Its path below the module that runs the compiled code, which can serve many such modules."""
    stack: str


class SourceGraph(NamedTuple):
    nodes: dict[str, SourceNode]
    parameter_users: list[SourceNode | None]
    """For each input that is a parameter, the first node that uses it."""


Launch = tuple[int, list[str], list[str]]
"""Its line in the generated code, its ATen ops, and the names of its source nodes."""

_source_graphs: dict[str, SourceGraph] = {}
"""By compile id."""


def _compile_id() -> str:
    return str(sys.modules["torch._guards"].CompileContext.current_compile_id())


def _module_path(node: Any) -> str:
    if not (stack := node.meta.get("nn_module_stack")) or not pytorch.modules:
        return ""
    key, (source, _) = list(stack.items())[-1]
    address = key.partition("@")[0]
    path = pytorch.modules.path_at(int(address)) if address.isdigit() else None
    if path is None:
        return re.sub(r"^[LG]\['\w+'\]\.?", "", source)
    running = pytorch.modules.running_modules()
    outer = pytorch.modules.path_at(id(running[0])) if running else ""
    return f"{path}.".removeprefix(f"{outer}.").removesuffix(".")


@recorder.guarded("the modules and lines of torch.compile's kernels")
def _remember_graph(graph_module: Any) -> None:
    if pytorch.modules:
        tensor_names.search_frames(pytorch.modules.running_modules(), only_modules=True)
    paths: dict[object, str] = {}
    nodes = {}
    for node in graph_module.graph.nodes:
        key = tuple(node.meta.get("nn_module_stack") or ())
        if key not in paths:
            paths[key] = _module_path(node)
        nodes[node.name] = SourceNode(paths[key], node.meta.get("stack_trace") or "")
    parameter_type = sys.modules["torch.nn"].Parameter
    users = [
        nodes[next(iter(node.users)).name]
        if node.users and isinstance(node.meta.get("example_value"), parameter_type)
        else None
        for node in graph_module.graph.nodes
        if node.op == "placeholder"
    ]
    _source_graphs[_compile_id()] = SourceGraph(nodes, users)


def attach_dynamo(output_graph: Any) -> None:
    call_compiler = output_graph.OutputGraph.call_user_compiler

    def remember_and_compile(output: Any, graph_module: Any, *args: Any, **kwargs: Any) -> Any:
        _remember_graph(graph_module)
        return call_compiler(output, graph_module, *args, **kwargs)

    recorder.replace_function(output_graph.OutputGraph, "call_user_compiler", remember_and_compile)


def _launches(lines: list[str]) -> Iterator[Launch]:
    comment = None
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith("#"):
            comment = _COMMENT.match(line) or comment
        elif comment and _LAUNCH.search(line):
            names, ops = (re.findall(r"[^, ]+", part) for part in comment.groups())
            yield number, ops, names
            comment = None


def _forward_only(nodes: dict[str, SourceNode]) -> dict[str, SourceNode]:
    """A backward graph's nodes have names such as `mul_3`, which Dynamo's graph may have too."""
    lowerings = sys.modules["torch._inductor.lowering"].lowerings
    ops = {"getitem", *(getattr(op, "__name__", "").partition(".")[0] for op in lowerings)}
    return {name: node for name, node in nodes.items() if re.sub(r"_\d+$", "", name) not in ops}


def _is_from_other_program(launches: list[Launch], nodes: dict[str, SourceNode]) -> bool:
    """The cache's key leaves out the names of nodes, which come from the program's variables."""
    return 2 * sum(name not in nodes for *_, names in launches for name in names[-1:]) > len(
        launches
    )


def _gradients(lines: list[str], graph: SourceGraph) -> dict[str, SourceNode]:
    """For each buffer that becomes a parameter's gradient, the node that uses the parameter."""
    returns = [line for line in lines if line.lstrip().startswith("return (")]
    results = re.findall(r"(?:\w+\()*(buf\d+|None)", returns[-1]) if returns else []
    pairs = zip(results, graph.parameter_users, strict=False)
    is_aligned = len(results) == len(graph.parameter_users)
    return {name: node for name, node in pairs if node and is_aligned and name != "None"}


def _by_variable(lines: list[str], graph: SourceGraph, is_backward: bool) -> dict[str, SourceNode]:
    """What the variables in the generated code tell of the launches that use them."""
    users = [(index, node) for index, node in enumerate(graph.parameter_users) if node]
    return {
        **{f"arg{index}_1": node for index, node in users},
        **{f"primals_{index + 1}": node for index, node in users},
        **(_gradients(lines, graph) if is_backward else {}),
    }


@recorder.guarded("the modules and lines of torch.compile's kernels")
def _define_generated_code(module: Any, path: str) -> None:
    if "call" not in vars(module):
        return
    with open(path, encoding="utf-8") as file:
        lines = file.read().split("\n")
    graph, found = _source_graphs.get(_compile_id(), SourceGraph({}, [])), list(_launches(lines))
    nodes = graph.nodes
    if is_backward := bool(_IS_BACKWARD.match(lines[0])):
        nodes = _forward_only(nodes)
    elif nodes and _is_from_other_program(found, nodes):
        nodes = {}
        recorder.note(
            "torch.compile's cache had code from a program with other names for its variables, so "
            "only kernels that use a parameter have modules; set a new TORCHINDUCTOR_CACHE_DIR"
        )
    variables = _by_variable(lines, graph, is_backward)
    sources: dict[SourceNode, int] = {}
    launches = []
    for line, ops, names in found:
        words = re.findall(r"\w+", lines[line - 1])
        own = [nodes[name] for name in names if name in nodes]
        own = own or [variables[word] for word in words if word in variables]
        indices = [sources.setdefault(node, len(sources)) for node in own]
        # A library's kernel runs only the last node. The others made its inputs.
        is_fused = ".run(" in lines[line - 1]
        launches.append((line, ops, indices) if is_fused else (line, ops[-1:], indices[-1:]))
    described = [
        (node.module, [(file, name, int(line)) for file, line, name in _FRAME.findall(node.stack)])
        for node in sources
    ]
    if launches:
        recorder.define("generated_code", (path, is_backward, described, launches))


def attach_code_cache(code_cache: Any) -> None:
    load = code_cache._reload_python_module

    def load_and_define(key: str, path: str, *args: Any, **kwargs: Any) -> Any:
        module = load(key, path, *args, **kwargs)
        _define_generated_code(module, path)
        return module

    recorder.replace_function(code_cache, "_reload_python_module", load_and_define)
