"""The tables of nodes and edges."""

import numpy as np
import pandas as pd

from graphreel.analysis.tables import columns as make
from graphreel.model.facts import Facts
from graphreel.model.run import Run
from graphreel.spec.enums import NODE_KIND
from graphreel.spec.fields import LAUNCH_SHAPE
from graphreel.spec.list_items import EDGE_DATA_SHIFTS

_SHAPE = *LAUNCH_SHAPE, "shared_bytes"


def nodes_table(run: Run) -> pd.DataFrame:
    """Parameters are those that a node was made with."""
    calls, nodes = run.calls, run.nodes
    node_ids = nodes.of_graph.items
    kinds, graphs, created = nodes.kind[node_ids], nodes.graph[node_ids], nodes.created[node_ids]
    param_rows = (
        run.parameters.param_rows(node_ids, created) if nodes.cloned_from.any() else created
    )
    is_kernel, is_copy, is_fill = (kinds == NODE_KIND[k] for k in ("kernel", "memcpy", "memset"))
    sizes, moving = calls["size"][param_rows], is_copy | is_fill
    if len(rows := param_rows[moving]):
        factors = (np.maximum(calls[name][rows], 1) for name in ("height", "depth", "element_size"))
        sizes[moving] = calls["width"][rows] * np.prod(list(factors), axis=0)
    return make.table(
        {
            "node": node_ids.astype(np.int32),
            "graph": graphs.astype(np.int32),
            "number": nodes.number[node_ids],
            "kind": make.constants(NODE_KIND, kinds),
            "kernel": make.kernel_names(run, param_rows),
            **{name: make.optional(calls[name][param_rows], is_kernel) for name in _SHAPE},
            "size": make.optional(sizes, moving | (sizes != 0), "uint64"),
            "call": calls["number"][created],
            "removed_call": make.call_numbers(run, nodes.removed[node_ids]),
            "copy_of": make.handles(nodes.cloned_from[node_ids]),
            "parent": make.handles(run.graphs.parent_node[graphs]),
            **make.location_columns(run, nodes.first_param_row[node_ids]),
            **make.facts(run.derived(Facts).of_nodes(node_ids)),
        }
    )


def edges_table(run: Run) -> pd.DataFrame:
    edges = run.edges
    return make.table(
        {
            "graph": run.nodes.graph[edges.target].astype(np.int32),
            "source": edges.source.astype(np.int32),
            "target": edges.target.astype(np.int32),
            **{
                name: (edges.data >> shift).astype(np.uint8)
                for name, shift in EDGE_DATA_SHIFTS.items()
            },
            "call": run.calls["number"][edges.added],
            "removed_call": make.call_numbers(run, edges.removed),
        }
    )
