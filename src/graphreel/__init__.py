"""A record-and-replay debugger for CUDA and HIP graphs."""

# Names load on first use: the recorder's build imports this package before NumPy is installed.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from graphreel.analysis.updates.matching import Matching, match_graphs
    from graphreel.analysis.updates.prediction import predict_update
    from graphreel.analysis.updates.verdict import UpdateResult, Verdict
    from graphreel.errors import GraphreelError
    from graphreel.model.graph import Graph

_HOMES = {
    "Graph": "model.graph",
    "GraphreelError": "errors",
    "Matching": "analysis.updates.matching",
    "UpdateResult": "analysis.updates.verdict",
    "Verdict": "analysis.updates.verdict",
    "match_graphs": "analysis.updates.matching",
    "predict_update": "analysis.updates.prediction",
}
__all__ = [
    "Graph",
    "GraphreelError",
    "Matching",
    "UpdateResult",
    "Verdict",
    "match_graphs",
    "predict_update",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphreel' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"graphreel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
