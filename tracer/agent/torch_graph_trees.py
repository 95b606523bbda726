"""torch.compile: why it uses no graph for some code, or captures the same code again."""

import re
from typing import Any

from . import pytorch, recorder

_FRAME = re.compile(r'File "(?:.*/)?(.*)", line (\d+)')

_captured_functions: dict[int, set[int]] = {}


@recorder.guarded("torch.compile's reasons for using no graph")
def _record_skip(message: object) -> None:
    """Of the traceback in the message, only the innermost line is kept."""
    reason, _, traceback = str(message).partition("Found from")
    locations = [f"Found from {file}:{line}" for file, line in _FRAME.findall(traceback)]
    recorder.skip_capture(recorder.encoded(" ".join([reason.strip(), *locations[-1:]])))


def attach_skips(cudagraph_utils: Any) -> None:
    log_skip = cudagraph_utils.log_cudagraph_skip_and_bump_counter

    def record_and_log(msg: str) -> None:
        _record_skip(msg)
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
