"""Finds the handles of the graphs and nodes that captures make."""

from contextlib import suppress

import numpy as np

from graphreel.format.calls import Calls
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.worker.caller import CallArguments, Caller, Skip
from graphreel.replay.worker.handles import HandleTables
from graphreel.spec.effects import Effect
from graphreel.spec.enums import CAPTURE_STATUS, RESULT

# After these answers the capture goes on, if there is one.
_NOT_ENDING = (RESULT["STREAM_CAPTURE_UNMATCHED"], RESULT["ILLEGAL_STATE"])
_NOT_CAPTURING = "its stream is not capturing in the replay"


class CaptureTracker:
    def __init__(self, backend: Backend, handles: HandleTables, has_real_code: bool) -> None:
        self._backend, self._handles, self._has_real_code = backend, handles, has_real_code
        self.open: dict[int, int] = {}
        """The id of the graph that each stream has begun and not ended, by the stream's id."""

    def add_hooks(self, caller: Caller) -> None:
        if caller.operation.has(Effect.BEGINS_CAPTURE):
            self._hook_begin(caller)
        if caller.operation.has(Effect.ENDS_CAPTURE):
            self._hook_end(caller)
        if caller.operation.verb == "run" and any(
            caller.calls[name][caller.rows].any() for name in ("graph", "node")
        ):
            self._hook_work(caller)

    def _is_capturing(self, stream: int) -> bool:
        return bool(self._backend.capture_state(self._handles.tables["stream"][stream] or 0)[0])

    def invalidate_as_recorded(self, calls: Calls, row: int) -> None:
        """For a failed call that the replay does not repeat. It may have broken its capture."""
        if not (graph := calls.value("graph", row)) or not calls.value("capture", row):
            return
        begun = [stream for stream, own in self.open.items() if own == graph]
        stream = calls.value("stream", row)
        is_later = np.isin(calls["stream"][row + 1 :], [stream, *begun])
        later = calls["capture"][row + 1 :][is_later]
        if later[later != 0][:1].tolist() == [CAPTURE_STATUS["INVALIDATED"]]:
            with suppress(RuntimeCallError):
                self._backend.call("StreamSynchronize", self._handles.tables["stream"][stream] or 0)

    def _hook_begin(self, caller: Caller) -> None:
        (slot,) = caller.slots("stream")
        streams, graphs = caller.calls["stream"].data, caller.calls["graph"].data
        is_new = "graph" in caller.operation.created

        def begun(values: CallArguments, row: int) -> None:
            self.open[streams[row]] = graphs[row] if is_new else 0
            if is_new:
                graph, _ = self._backend.capture_state(values[slot])
                self._handles.bind("graph", graphs[row], graph)

        caller.after.append(begun)

    def _hook_end(self, caller: Caller) -> None:
        streams, graphs = caller.calls["stream"].data, caller.calls["graph"].data
        recorded, table = caller.calls["result"].data, self._handles.tables["graph"]

        def needs_capture(values: CallArguments, row: int) -> None:
            if table[graphs[row]] is None and streams[row] not in self.open:
                raise self._handles.missing("graph", graphs[row])
            # The end of a capture into an existing graph has no graph id.
            is_unbegun = not graphs[row] and streams[row] not in self.open
            if is_unbegun and not recorded[row] and not self._is_capturing(streams[row]):
                raise Skip("dependent", _NOT_CAPTURING)

        def failed(row: int, result: int) -> None:
            if result not in _NOT_ENDING and not self._is_capturing(streams[row]):
                self._handles.forget("graph", self.open.pop(streams[row], 0), bool(recorded[row]))

        def ended(values: CallArguments, row: int) -> None:
            self.open.pop(streams[row], None)

        caller.before.append(needs_capture)
        caller.after.append(ended)
        caller.after_failure.append(failed)

    def _hook_work(self, caller: Caller) -> None:
        streams, graphs, nodes = (caller.calls[name].data for name in ("stream", "graph", "node"))
        handles, state, captures = self._handles, self._backend.capture_state, self.open
        stream_table, graph_table = handles.tables["stream"], handles.tables["graph"]

        def needs_capture(values: CallArguments, row: int) -> None:
            """Work that was captured must not run instead."""
            if graphs[row] and (graph_table[graphs[row]] is None or not captures):
                raise handles.missing("graph", graphs[row])

        def needs_own_capture(values: CallArguments, row: int) -> None:
            if nodes[row] and not self._is_capturing(streams[row]):
                raise Skip("dependent", _NOT_CAPTURING)

        def bind_node_id(values: CallArguments, row: int) -> None:
            if nodes[row]:
                _, node = state(stream_table[streams[row]] or 0)
                handles.bind_node(nodes[row], node, graphs[row])

        caller.before.append(needs_capture)
        if self._has_real_code:
            caller.before.append(needs_own_capture)
        caller.after.append(bind_node_id)
