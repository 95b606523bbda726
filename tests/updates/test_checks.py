"""stale-exec, update-churn and portability, on recordings and on built traces."""

import pytest

from graphreel.analysis.checks.runner import check_run
from graphreel.format.reader import read_trace
from graphreel.format.records import Ending
from graphreel.model.run import Run
from support.checking import lines_shown, report_of, verdicts
from support.graphs import Program
from support.running import TESTS, TRACES, WORKLOADS

RECORDED = TESTS / "recorded"
STALE = [("error", "stale-exec")]
# Each faulty case's findings, and text of the lines that the first must show.
FAULTS = {
    "update_faults/node_update_refused_ignored": (STALE, "SetParams1D", "cudaGraphLaunch"),
    "update_faults/node_added_after_instantiate": (
        STALE,
        "AddKernelNode(&node, g,",
        "cudaGraphLaunch",
    ),
    "update_faults/template_edited_every_step": (STALE, "&next.params", "cudaGraphLaunch"),
    "update_faults/instantiated_every_step": ([("note", "update-churn")], "cudaGraphInstantiate"),
    "update_faults/child_graph_updated": ([("note", "portability")], "chain(1, 10)"),
    "update_faults/conditional_node": ([("note", "portability")], "cudaGraphAddNode"),
    "fault_cases/refused_update_ignored": (
        STALE,
        "chain(3), &i",
        "add<<<1, 32, 0, on",
        "cudaGraphLaunch(exec",
    ),
    "fault_cases/template_edited_after_instantiate": (STALE, "cudaGraphKernelNodeSetParams"),
    "fault_cases/update_churn": ([("warning", "update-churn")], "cudaGraphExecUpdate(e_, g"),
}


def found(program):
    return verdicts(check_run(program.run()))


@pytest.mark.parametrize("name", FAULTS)
def test_a_recorded_fault(name):
    expected, *texts = FAULTS[name]
    report = report_of(RECORDED / f"{name}.reel")
    assert verdicts(report) == expected
    source = (WORKLOADS / f"{name.split('/')[0]}.cu").read_text().splitlines()
    shown = [source[line - 1] for line in lines_shown(report.findings[0]) if line <= len(source)]
    assert [text for text in texts if not any(text in line for line in shown)] == []


@pytest.mark.parametrize(
    "path", sorted(RECORDED.glob("update_faults/healthy_*")), ids=lambda path: path.stem
)
def test_a_healthy_look_alike(path):
    assert verdicts(report_of(path)) == []


def test_churn_tells_the_count_the_shapes_and_the_time():
    (churn,) = report_of(RECORDED / "fault_cases/update_churn.reel").findings
    assert churn.message.startswith("40 of 40 updates were refused, which cost ")
    assert "alternates between 2 shapes, of 2 and 3 nodes" in churn.evidence[0].detail


def test_a_few_handled_refusals_are_a_note():
    assert verdicts(report_of(TRACES / "decode-update.reel")) == [("note", "update-churn")]


def test_many_node_updates_are_a_note():
    messages = [each.message for each in report_of(RECORDED / "jax_mlp.reel").findings]
    assert any("about 26 nodes are updated for each launch" in each for each in messages)


def refused():
    p = Program()
    executable, longer = p.instantiate(p.capture("a")), p.capture("a", "b")
    p.update(executable, longer, "TOPOLOGY_CHANGED")
    return p, executable, longer


def test_repeated_refusals_count_each_launch_once():
    p, executable, longer = refused()
    p.launch(executable)
    p.update(executable, longer, "TOPOLOGY_CHANGED")
    p.launch(executable), p.launch(executable)
    (finding,) = check_run(p.run()).findings
    assert (finding.count, finding.evidence[-1].detail) == (2, "launch 1, and 2 later launches")


def test_a_new_executable_that_never_runs_is_no_cure():
    p, executable, longer = refused()
    p.instantiate(longer)
    p.launch(executable)
    assert found(p) == STALE


def test_another_piece_is_no_cure():
    p, executable, _ = refused()
    p.launch(p.instantiate(p.capture("memset")))
    p.launch(executable)
    assert found(p) == STALE


@pytest.mark.parametrize("cure", ["same graph", "captured again", "eager", "accepted later"])
def test_a_refusal_that_is_made_up_for(cure):
    p, executable, longer = refused()
    if cure == "eager":
        for name in "ab":
            p.call("launch_kernel", stream=p.stream, kernel=p.kernel(name))
    elif cure == "accepted later":
        p.update(executable, p.capture("a"))
    else:
        p.launch(p.instantiate(longer if cure == "same graph" else p.capture("a", "b")))
    p.launch(executable)
    assert found(p) == []


@pytest.mark.parametrize("other_node", [False, True])
def test_only_its_own_node_makes_up_for_a_refused_node_update(other_node):
    p = Program()
    graph = p.graph("memset", "memset")
    executable = p.instantiate(graph)
    p.update_node(executable, p.nodes[graph][0], "memset", height=4, result="INVALID_VALUE")
    p.update_node(executable, p.nodes[graph][other_node], "memset", value=1)
    p.launch(executable)
    assert found(p) == (STALE if other_node else [])


@pytest.mark.parametrize("edit", ["set", "remove", "edge", "attribute", "embedded", "original"])
def test_an_edit_that_never_arrives(edit):
    p = Program()
    graph, inner = p.graph("a", "b"), p.graph("c")
    child = p.child(graph, inner)
    first, second, _ = p.nodes[graph]
    executable = p.instantiate(graph)
    row = {
        "set": lambda: p.set(first, "a", scalar=2),
        "remove": lambda: p.remove(graph, first),
        "edge": lambda: p.call("add_edges", graph=graph, dependencies=[first], dependents=[second]),
        "attribute": lambda: p.call("copy_node_attributes", node=first, source_node=second),
        "embedded": lambda: p.set(p.nodes[p.children[child]][0], "c", scalar=2),
        "original": lambda: p.set(p.nodes[inner][0], "c", scalar=2),
    }[edit]()
    p.launch(executable)
    (finding,) = check_run(p.run()).findings
    assert (finding.code, finding.call) == ("stale-exec", row + 1)


def test_an_edit_that_changes_nothing():
    p = Program()
    graph = p.graph("a")
    executable = p.instantiate(graph)
    p.set(p.nodes[graph][0], "a")
    p.launch(executable)
    assert found(p) == []


def test_a_loop_that_was_stopped_between_an_edit_and_its_update():
    p = Program()
    graph = p.graph("a")
    executable = p.instantiate(graph)
    for step in range(3):
        p.update(executable, graph)
        p.set(p.nodes[graph][0], "a", scalar=step + 2)
        p.launch(executable)
    p.header.ending = Ending("signal", 2, requested=True)
    assert found(p) == []


@pytest.mark.parametrize("name", ["jax_mlp", "resnet_train", "llama_compile"])
def test_what_libraries_use_is_their_own_affair(name):
    assert ("note", "portability") not in verdicts(report_of(RECORDED / f"{name}.reel"))


def test_what_hip_makes_of_the_named_cases():
    findings = check_run(Run(read_trace(TRACES / "update-cases.reel"), hip="6.3")).findings
    assert sorted(each.message for each in findings if each.code == "portability") == [
        "HIP 6.3 cannot express 5 things that these graphs use",
        "HIP 6.3 is predicted to accept 3 updates, and leave parts unapplied",
        "HIP 6.3 is predicted to crash on 1 update",
        "HIP 6.3 is predicted to refuse 2 updates that succeeded here",
    ]


@pytest.mark.parametrize("work", ["other kernels", "node update"])
def test_other_work_before_the_launch_is_no_cure(work):
    p, executable, _ = refused()
    for name in "xyz" if work == "other kernels" else "":
        p.call("launch_kernel", stream=p.stream, kernel=p.kernel(name))
    if work == "node update":
        p.update_node(executable, p.nodes[1][0], "a", scalar=2)
    p.launch(executable)
    assert found(p) == STALE
