"""torch.compile: what each kernel was made from, and why graphs are skipped or captured again.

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


_source_nodes: dict[str, dict[str, SourceNode]] = {}
"""By compile id, then by name."""
_captured_functions: dict[int, set[int]] = {}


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
    nodes = _source_nodes[_compile_id()] = {}
    for node in graph_module.graph.nodes:
        key = tuple(node.meta.get("nn_module_stack") or ())
        if key not in paths:
            paths[key] = _module_path(node)
        nodes[node.name] = SourceNode(paths[key], node.meta.get("stack_trace") or "")


def attach_dynamo(output_graph: Any) -> None:
    call_compiler = output_graph.OutputGraph.call_user_compiler

    def remember_and_compile(output: Any, graph_module: Any, *args: Any, **kwargs: Any) -> Any:
        _remember_graph(graph_module)
        return call_compiler(output, graph_module, *args, **kwargs)

    recorder.replace_function(output_graph.OutputGraph, "call_user_compiler", remember_and_compile)


def _launches(lines: list[str]) -> Iterator[tuple[int, list[str], list[str]]]:
    """The line, the source nodes and the ATen ops of each launch."""
    comment = None
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith("#"):
            comment = _COMMENT.match(line) or comment
        elif comment and _LAUNCH.search(line):
            yield number, *(re.findall(r"[^, ]+", part) for part in comment.groups())  # type: ignore[misc]
            comment = None


def _forward_only(nodes: dict[str, SourceNode]) -> dict[str, SourceNode]:
    """A backward graph's nodes have names such as `mul_3`, which Dynamo's graph may have too."""
    lowerings = sys.modules["torch._inductor.lowering"].lowerings
    ops = {"getitem", *(getattr(op, "__name__", "").partition(".")[0] for op in lowerings)}
    return {name: node for name, node in nodes.items() if re.sub(r"_\d+$", "", name) not in ops}


@recorder.guarded("the modules and lines of torch.compile's kernels")
def _define_generated_code(module: Any, path: str) -> None:
    if "call" not in vars(module):
        return
    with open(path, encoding="utf-8") as file:
        lines = file.read().split("\n")
    nodes = _source_nodes.get(_compile_id(), {})
    if is_backward := bool(_IS_BACKWARD.match(lines[0])):
        nodes = _forward_only(nodes)
    sources: dict[SourceNode, int] = {}
    launches = []
    for line, names, ops in _launches(lines):
        own = [sources.setdefault(nodes[name], len(sources)) for name in names if name in nodes]
        # A library's kernel runs only the last node. The others made its inputs.
        is_fused = ".run(" in lines[line - 1]
        launches.append((line, ops, own) if is_fused else (line, ops[-1:], own[-1:]))
    described = [
        (node.module, [(file, name, int(line)) for file, line, name in _FRAME.findall(node.stack)])
        for node in sources
    ]
    if launches:
        recorder.define_frameworks()
        recorder.define("generated_code", (path, is_backward, described, launches))


def attach_code_cache(code_cache: Any) -> None:
    load = code_cache._reload_python_module

    def load_and_define(key: str, path: str, *args: Any, **kwargs: Any) -> Any:
        module = load(key, path, *args, **kwargs)
        _define_generated_code(module, path)
        return module

    recorder.replace_function(code_cache, "_reload_python_module", load_and_define)


def attach_skips(cudagraph_utils: Any) -> None:
    log_skip = cudagraph_utils.log_cudagraph_skip_and_bump_counter

    def record_and_log(msg: str) -> None:
        recorder.skip_capture(recorder.encoded(str(msg)))
        log_skip(msg)

    recorder.replace_function(cudagraph_utils, log_skip.__name__, record_and_log)


@recorder.guarded("torch.compile's reasons for capturing again")
def _find_reasons(manager: Any, inputs: list[Any], function_id: Any) -> None:
    parent = manager.current_node
    for earlier in (manager.roots if parent is None else parent.children).get(function_id, ())[-1:]:
        # The check empties the list if it passes.
        status, explain = earlier.check_invariants(list(inputs))
        if status.name != "SUCCESS":
            names = re.findall(r"input name: (\S+)\. ", explain())
            pytorch.capture_reasons.append(
                f"{status}: {', '.join(names)}" if names else str(status)
            )
    # Each set of dynamic sizes is a function of its own to the manager.
    others = _captured_functions.setdefault(id(manager.ids_to_funcs[function_id].model), set())
    sizes = [str(each) for each in inputs if type(each) is int]
    if others and function_id.id not in others and sizes:
        pytorch.capture_reasons.append(f"new input sizes: {', '.join(sizes)}")
    others.add(function_id.id)


def attach_graph_trees(trees: Any) -> None:
    record = trees.CUDAGraphTreeManager.record_function

    def explain_and_record(manager: Any, new_inputs: list[Any], function_id: Any) -> Any:
        _find_reasons(manager, new_inputs, function_id)
        return record(manager, new_inputs, function_id)

    recorder.replace_function(trees.CUDAGraphTreeManager, "record_function", explain_and_record)
