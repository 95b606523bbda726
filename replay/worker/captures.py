"""Names the graphs and nodes that captures make."""

from graphreel.replay.backends.base import Backend
from graphreel.replay.worker.caller import CallArguments, Caller, Skip
from graphreel.replay.worker.handles import HandleTables
from graphreel.spec.enums import RESULT

# After these answers the capture goes on, if there is one.
_NOT_ENDING = (RESULT["STREAM_CAPTURE_UNMATCHED"], RESULT["ILLEGAL_STATE"])
_NOT_CAPTURING = "its stream is not capturing in the replay"


class CaptureTracker:
    def __init__(self, backend: Backend, handles: HandleTables, has_real_code: bool) -> None:
        self._backend, self._handles, self._has_real_code = backend, handles, has_real_code
        self.open: dict[int, int] = {}
        """The name of the graph that each stream has begun and not ended, by the stream's name."""

    def add_hooks(self, caller: Caller) -> None:
        observers = caller.operation.observers.split()
        if "capture_begin" in observers:
            self._wire_begin(caller)
        if "capture_end" in observers:
            self._wire_end(caller)
        if "captured_node" in observers and any(
            caller.calls[name][caller.rows].any() for name in ("graph", "node")
        ):
            self._wire_work(caller)

    def _is_capturing(self, stream: int) -> bool:
        return bool(self._backend.capture_state(self._handles.tables["stream"][stream] or 0)[0])

    def _wire_begin(self, caller: Caller) -> None:
        (slot,) = caller.slots("stream")
        streams, graphs = caller.calls["stream"].data, caller.calls["graph"].data
        is_new = "graph" in caller.operation.created

        def begun(values: CallArguments, row: int) -> None:
            self.open[streams[row]] = graphs[row] if is_new else 0
            if is_new:
                graph, _ = self._backend.capture_state(values[slot])
                self._handles.bind("graph", graphs[row], graph)

        caller.after.append(begun)

    def _wire_end(self, caller: Caller) -> None:
        streams, graphs = caller.calls["stream"].data, caller.calls["graph"].data
        recorded, table = caller.calls["result"].data, self._handles.tables["graph"]

        def needs_capture(values: CallArguments, row: int) -> None:
            if table[graphs[row]] is None and streams[row] not in self.open:
                raise self._handles.missing("graph", graphs[row])
            # The end of a capture into an existing graph names none.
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

    def _wire_work(self, caller: Caller) -> None:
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

        def name_node(values: CallArguments, row: int) -> None:
            if nodes[row]:
                _, node = state(stream_table[streams[row]] or 0)
                handles.bind_node(nodes[row], node, graphs[row])

        caller.before.append(needs_capture)
        caller.before += [needs_own_capture] * self._has_real_code
        caller.after.append(name_node)
