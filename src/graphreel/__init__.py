"""A record-and-replay debugger for CUDA and HIP graphs."""

# Names load on first use: the recorder's build imports this package before NumPy is installed.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from graphreel.analysis.compare.results import Comparison, JobComparison
    from graphreel.analysis.diff.divergence import Diff, Divergence
    from graphreel.analysis.findings import Evidence, Finding
    from graphreel.analysis.gate.rules import Checked
    from graphreel.analysis.jobs.rank_diff import JobDiff
    from graphreel.analysis.profile.results import Profile, ProfileChange
    from graphreel.analysis.updates.matching import Matching, match_graphs
    from graphreel.analysis.updates.predict import predict_update
    from graphreel.analysis.updates.verdict import UpdateResult, Verdict
    from graphreel.api import (
        OpenJob,
        OpenTrace,
        check,
        compare,
        diff,
        diff_ranks,
        open,
        open_job,
        profile,
        profile_change,
        replay_trace,
    )
    from graphreel.errors import GraphreelError
    from graphreel.model.graph import Graph
    from graphreel.replay.replaying import Replay

_NAMES = {
    "analysis.compare.results": "Comparison JobComparison",
    "analysis.diff.divergence": "Diff Divergence",
    "analysis.findings": "Evidence Finding",
    "analysis.jobs.rank_diff": "JobDiff",
    "analysis.profile.results": "Profile ProfileChange",
    "analysis.updates.matching": "Matching match_graphs",
    "analysis.updates.predict": "predict_update",
    "analysis.updates.verdict": "UpdateResult Verdict",
    "api": "OpenJob OpenTrace check compare diff diff_ranks open open_job profile profile_change"
    " replay_trace",
    "errors": "GraphreelError",
    "analysis.gate.rules": "Checked",
    "model.graph": "Graph",
    "replay.replaying": "Replay",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = [
    "Checked",
    "Comparison",
    "Diff",
    "Divergence",
    "Evidence",
    "Finding",
    "Graph",
    "GraphreelError",
    "JobComparison",
    "JobDiff",
    "Matching",
    "OpenJob",
    "OpenTrace",
    "Profile",
    "ProfileChange",
    "Replay",
    "UpdateResult",
    "Verdict",
    "check",
    "compare",
    "diff",
    "diff_ranks",
    "match_graphs",
    "open",
    "open_job",
    "predict_update",
    "profile",
    "profile_change",
    "replay_trace",
]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'graphreel' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"graphreel.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
