import json

import numpy as np

from graphreel.format.writer import write_trace
from graphreel.text import plain
from support.graphs import Program
from support.hostile import NAMES
from support.jobs import write_job
from support.perfetto_sql import query_timeline
from support.replaying import sample
from support.running import TESTS
from support.timed import add_times, timed_model

TROUBLE = "select name, value from stats where value > 0 and severity in ('error', 'data_loss')"
SLICES = """from slice join thread_track on track_id = thread_track.id
    join thread using (utid) join process using (upid)"""
TRACKS = f"select process.name as p, thread.name as t, count(*) as n {SLICES} group by utid"


def test_perfetto_has_every_call_on_its_thread_and_the_work_on_its_stream(export):
    calls = sample("resnet_train").calls
    timeline = export(TESTS / "recorded" / "resnet_train.reel", "run.json")
    launches = f"""select extract_arg(slice.arg_set_id, 'args.call') as call, ts, dur {SLICES}
        where slice.name = 'graph launch' order by ts"""
    trouble, tracks, launches = query_timeline(timeline, TROUBLE, TRACKS, launches)
    assert not trouble
    threads = {name: count for process, name, count in tracks if process == "threads"}
    assert len(threads) > 1 and sum(threads.values()) == len(calls)
    working = calls.where(lambda op: op.verb == "run")
    assert len(tracks) - len(threads) == len(np.unique(calls["stream"][working]))
    rows = calls.rows("launch_graph")
    recorded = np.transpose([calls[name][rows] for name in ("number", "start", "duration")])
    assert np.abs(np.array(launches) - recorded).max() <= 1


def test_threads_that_share_a_stream_and_ranges_that_cross_lose_nothing(export, tmp_path):
    program, kernel = Program(), {"kernel": 0, "duration": 1500}
    program.call("start_range", text=b"request", value=1)
    program.call("push_range", text=b"step")
    for thread in 0, 1, 0, 1:
        program.call("launch_kernel", stream=program.stream, thread=thread, **kernel)
    program.call("end_range", value=1, thread=2)
    program.call("synchronize_device", result=-1)
    program.header.ending.time = 10**9
    write_trace(program.build(), tmp_path / "run.reel")
    names = "select name, depth, dur from slice order by ts, depth"
    trouble, slices = query_timeline(export("run.reel", "run.json"), TROUBLE, names)
    assert not trouble and sum(name == "unnamed kernel" for name, *_ in slices) == 4
    assert slices[:2] == [("request", 0, 6500), ("step", 0, 10**9 - 1000)]
    assert slices[-1] == ("cuCtxSynchronize", 1, 10**9 - 7000)


def test_each_rank_is_a_process(export, tmp_path):
    (tracks,) = query_timeline(export(write_job(tmp_path / "job"), "job.json"), TRACKS)
    assert {process.partition(":")[0] for process, *_ in tracks} == {f"rank {n}" for n in range(4)}


def test_names_stay_text(export, hostile):
    events = json.loads(export(hostile, "run.json").read_text())["traceEvents"]
    assert {plain(NAMES[0]), "=1+1", "error[stale-pointer]"} <= {each["name"] for each in events}


def test_gpu_tracks_hold_each_node_inside_its_modules(export, tmp_path):
    write_trace(timed_model(slow_layer=7), tmp_path / "run.reel")
    query = f"""select slice.name, depth, dur {SLICES} where process.name like 'GPU%'
        and extract_arg(slice.arg_set_id, 'args.call') = 75 and dur >= 150000 order by depth"""
    trouble, slices = query_timeline(export("run.reel", "run.json"), TROUBLE, query)
    assert not trouble
    assert [name for name, *_ in slices] == [
        *("executable 1", "model", "model.layers", "model.layers.7"),
        *("model.layers.7.mlp", "model.layers.7.mlp.up", "gemm"),
    ]
    assert slices[-1][1:] == (6, 150_000)


def test_nodes_that_overlap_get_lanes_of_their_own(export, tmp_path):
    program = Program()
    program.launch(program.instantiate(program.graph("fork", "short 0", "long 0", "join 1 2")))
    add_times(program, program.row, [(0, 100), (100, 200), (150, 600), (1000, 100)])
    write_trace(program.build(), tmp_path / "run.reel")
    query = f"select slice.name, thread.name as lane {SLICES} where depth = 1 order by ts"
    trouble, slices = query_timeline(export("run.reel", "run.json"), TROUBLE, query)
    assert not trouble
    assert dict(slices) == {"fork": "lane 0", "short": "lane 0", "long": "lane 1", "join": "lane 0"}
