"""`info`, `check` and `diff` on a folder of ranks."""

import json
import shutil
import tracemalloc

import pytest
from click.testing import CliRunner

import graphreel
from graphreel.analysis.jobs.folder import ranks_text
from graphreel.cli import main
from graphreel.format.writer import write_trace
from support.graphs import Program
from support.jobs import rank_program, write_job
from support.running import TESTS, TRACES


def run(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)


def test_healthy_ranks_are_quiet(tmp_path):
    job = write_job(tmp_path)
    assert [run(command, job).exit_code for command in ("info", "check", "diff")] == [0, 0, 0]
    assert "no divergence among ranks 0-3" in run("diff", job).stdout
    assert "4 processes on 2 hosts" in run("info", job).stdout
    info = json.loads(run("info", job, "--json").stdout)
    assert (info["launches"], info["complete"], info["vendor"]) == (20, True, "cuda")
    assert [each["rank"] for each in info["processes"]] == [0, 1, 2, 3]


def test_check_folds_what_ranks_share(tmp_path):
    job = write_job(tmp_path, 12, {5: {"stale": False}}, stale=True)
    done = run("check", job)
    assert done.exit_code == 1 and done.stdout.count("error[stale-pointer]") == 1
    assert "in ranks 0-4, 6-11" in done.stdout
    (finding,) = json.loads(run("check", job, "--json").stdout)["findings"]
    assert finding["ranks"] == [0, 1, 2, 3, 4, *range(6, 12)] and finding["source"]["line"] == 35
    assert run("check", job, "--ignore", "stale-pointer").exit_code == 0


HERE = {"line": 77}


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(
    ("odd", "kind", "words", "line"),
    [
        ({"steps": ["load", ("clamp", HERE), "scale", "store"]}, "topology", "node 1 (clamp)", 77),
        ({"steps": ["load", ("shift", HERE), "store"]}, "topology", "node 1 (shift)", 77),
        ({"steps": ["load", ("memset", HERE), "store"]}, "topology", "node 1 (memset)", 77),
        ({"steps": ["load", "store"]}, "topology", "lacks node 1 (scale)", 20),
        ({"steps": ["load", ("scale", {"grid_x": 9, **HERE}), "store"]}, "arguments", "x = 9", 77),
        ({"launches": 3}, "calls", "stopped before the others' cuGraphLaunch", 40),
        ({"launches": 6}, "calls", "made more calls than the others", 40),
    ],
)
def test_diff_names_the_rank_and_the_line(tmp_path, rank, odd, kind, words, line):
    job = write_job(tmp_path, 4, {rank: odd})
    done = run("diff", job)
    assert done.exit_code == 1 and done.stdout.startswith(f"{kind}: rank {rank} ")
    assert words in done.stdout and f"program.cu:{line}" in done.stdout
    (found,) = json.loads(run("diff", job, "--json").stdout)["divergences"]
    assert (found["ranks"], found["source"]["line"]) == ([rank], line)


def test_diff_sees_edges_verdicts_and_a_rank_without_graphs(tmp_path):
    for rank in range(6):
        program = Program()
        program.header.environment = {"SLURM_PROCID": str(rank)}
        if rank != 5:
            graph = program.graph("a", "b 0", "c 0" if rank == 1 else "c 1")
            verdict = "NOT_SUPPORTED" if rank == 3 else "SUCCESS"
            program.update(program.instantiate(graph), graph, verdict)
        write_trace(program.build(), tmp_path / f"{rank}.reel")
    write_trace(Program().build(), tmp_path / "launcher.reel")
    diff = graphreel.diff_ranks(tmp_path)
    found = [(each.ranks, each.kind) for each in diff.divergences]
    assert found == [([1], "topology"), ([3], "verdict"), ([5], "calls")]
    assert "edge" in diff.divergences[0].message
    assert diff.notes[0] == "not compared, since they created no graph: launcher"


def test_two_real_runs_of_one_program_agree(tmp_path):
    shutil.copy(TRACES / "decode-update.reel", tmp_path)
    shutil.copy(TESTS / "recorded" / "decode_update_again.reel", tmp_path)
    assert graphreel.diff_ranks(tmp_path).divergences == []


def test_damaged_and_missing_ranks_are_named_and_the_rest_is_done(tmp_path):
    job = write_job(tmp_path, 8)
    (job / "node0-rank1.reel").write_bytes(b"\0" * 100)
    cut = job / "node1-rank2.reel"
    cut.write_bytes(cut.read_bytes()[:-5])
    (job / "node3-rank7.reel").unlink()
    (job / "._node0-rank0.reel").write_bytes(b"resource fork")
    (job / "log.txt").write_text("not a trace")
    for command, code in ("info", 0), ("check", 2), ("diff", 2):
        done = run(command, job)
        assert done.exit_code == code
        assert "damaged: rank 1 cannot be read" in done.stdout
        assert "incomplete: the recording of rank 2 stopped early" in done.stdout
        assert "missing: there is no trace of rank 7" in done.stdout
        problems = json.loads(run(command, job, "--json").stdout)["problems"]
        assert [each["ranks"] for each in problems] == [[1], [2], [7]]
    write_trace(rank_program(4, 8, ["other"], stale=True).build(), job / "node2-rank4.reel", True)
    assert run("check", job).exit_code == run("diff", job).exit_code == 1
    assert "in rank 4" in run("check", job).stdout
    assert "rank 4 differs from ranks 0, 3, 5-6" in run("diff", job).stdout


def test_damage_at_any_place_of_one_rank_is_reported(tmp_path):
    path = write_job(tmp_path, 3) / "node0-rank1.reel"
    whole = path.read_bytes()
    for place in range(0, len(whole), 61):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        for result in graphreel.check(tmp_path), graphreel.diff_ranks(tmp_path):
            assert [each.ranks for each in result.problems] in ([(1,)], []), place
            assert not getattr(result, "divergences", None) and not getattr(result, "failing", None)


def test_folders_that_are_no_job(tmp_path):
    assert "holds no trace" in run("check", tmp_path).stderr
    assert "No such file" in run("diff", tmp_path / "absent").stderr
    (tmp_path / "a.reel").touch()
    assert "no trace in" in run("info", tmp_path).stderr
    shutil.copy(TRACES / "stale-pointer.reel", tmp_path / "B.REEL")
    assert "1 process to compare" in run("diff", tmp_path).stderr
    assert "Name a second trace" in run("diff", tmp_path / "B.REEL").stderr


@pytest.mark.parametrize("variables", [{"RANK": "-1"}, {"RANK": "0", "WORLD_SIZE": "9" * 30}])
def test_senseless_ranks_and_names_do_no_harm(tmp_path, variables):
    program = rank_program(0)
    program.header.environment = variables
    write_trace(program.build(), tmp_path / "\x1b[2J\n.reel")
    done = run("info", tmp_path)
    assert done.exit_code == 0 and "\x1b" not in done.stdout and "missing" not in done.stdout


def test_long_lists_of_ranks_are_cut():
    assert ranks_text(range(0, 1000, 2)).endswith("20, 22 and 488 more")


def test_a_jobs_tables_have_a_rank(tmp_path):
    job = graphreel.open_job(write_job(tmp_path, 3, {1: {"steps": ["other"]}}))
    assert job.nodes.groupby("rank").size().tolist() == [3, 1, 3]
    assert list(job.nodes["kernel"].cat.categories) == ["load", "other", "scale", "store"]
    assert graphreel.check(job).passed and job.updates.empty


def test_memory_does_not_grow_with_the_ranks(tmp_path):
    peaks = []
    for ranks in 1, 2, 6:
        (folder := tmp_path / str(len(peaks))).mkdir()
        for rank in range(ranks):
            (folder / f"{rank}.reel").symlink_to(TRACES / "decode-update.reel")
        tracemalloc.start()
        graphreel.check(folder)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
