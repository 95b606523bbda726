"""Makes a trace call by call, for cases that no recording has."""

import numpy as np

from graphreel.format.calls import BASE_COLUMNS, DTYPES, LISTS, Calls
from graphreel.format.ragged import Ragged
from graphreel.format.records import Definitions, Device, Ending, Frame, Header, Kernel, Runtime
from graphreel.format.totals import count_totals
from graphreel.format.trace import Trace
from graphreel.spec import CODES, FIELDS, HANDLE_KINDS, OPERATIONS
from graphreel.spec.enums import RESULT


def _index(items, item):
    if item not in items:
        items.append(item)
    return items.index(item)


class TraceBuilder:
    """Handles are names from `new`. Enum fields and `result` also take a constant's name."""

    def __init__(self, vendor="cuda"):
        version = 13000 if vendor == "cuda" else 60342134
        self.header = Header(
            vendor=vendor,
            command=["program"],
            runtimes=[Runtime(vendor, version=version)],
            devices=[Device("Test GPU")],
            ending=Ending("exit", 0),
        )
        self.definitions = Definitions()
        self.handles = {kind: [0] for kind in HANDLE_KINDS}
        self.blobs = {}
        self.rows = []

    def new(self, kind, raw=None):
        values = self.handles[kind]
        values.append(raw or 0x5000_0000 + 64 * len(values))
        return len(values) - 1

    def kernel(self, name, parameters=((0, 8), (8, 4)), image=1):
        return _index(self.definitions.kernels, Kernel(name, name, tuple(parameters), image))

    def call(self, name, result=0, thread=0, line=0, file="program.cu", **values):
        """Adds a call and returns its row."""
        operation, row = OPERATIONS[CODES[name]], len(self.rows)
        assert values.keys() <= {*operation.fields, *BASE_COLUMNS}, values
        for key, value in values.items():
            if isinstance(value, str):
                values[key] = FIELDS[key].enum[value]
        symbols = [each.symbol for each in operation.bindings[self.header.vendor]]
        frame = _index(self.definitions.frames, Frame("main", file, line, own=True))
        base = {
            "number": row + 1,
            "operation": CODES[name],
            "symbol": _index(self.definitions.symbols, [*symbols, *operation.marks, name][0]),
            "thread": _index(self.definitions.threads, 1000 + thread),
            "stack": _index(self.definitions.stacks, (frame,) if line else ()),
            "start": 1000 * row,
            "duration": 500,
            "result": RESULT[result] if isinstance(result, str) else result,
        }
        self.rows.append(base | values)
        return row

    def build(self):
        columns = {}
        for name in set(BASE_COLUMNS).union(*self.rows):
            if name in LISTS:
                lists = (row.get(name, ()) for row in self.rows)
                columns[name] = Ragged.from_lists(lists, DTYPES[name])
            else:
                columns[name] = np.array([row.get(name, 0) for row in self.rows], DTYPES[name])
        handles = {kind: np.array(values, "<u8") for kind, values in self.handles.items()}
        calls = Calls.from_columns(columns)
        trace = Trace(self.header, calls, self.definitions, handles, self.blobs)
        trace.header.totals = count_totals(trace)
        return trace
