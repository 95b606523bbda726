"""The real shim, between small programs and AMD's real runtime on the soft GPU."""

import struct
import subprocess

import numpy as np
import pytest

from graphreel.format.trace import Pages
from graphreel.replay.softgpu.install import set_up_soft_gpu
from graphreel.tracer.environment import MemoryOptions
from support.fake import PROGRAMS, calls_of, compile_c, record, run_under_shim
from support.hip import build_hip_program, soft_environment

LAYOUTS = {
    "add": ((0, 8), (8, 4)),
    "mixed": ((0, 1), (8, 16), (24, 2), (32, 8)),
    "nothing": (),
    "varies": ((0, 4),),
}


def record_alike(folder, *command, memory=None):
    """Records a program that must print and exit as it does bare."""
    bare = subprocess.run(command, capture_output=True, text=True, env=soft_environment())
    assert bare.returncode == 0, bare.stderr
    done, (trace,) = run_under_shim(folder, *command, memory=memory, env=soft_environment())
    assert (done.stdout, done.returncode) == (bare.stdout, 0), done.stderr
    return done, trace


@pytest.fixture
def case(tmp_path, hip_built):
    def run(name, form="bundle", memory=None):
        return record_alike(tmp_path, hip_built / "cases", name, hip_built / form, memory=memory)[1]

    return run


def symbols_of(trace, *operations):
    return [trace.definitions.symbols[call.symbol] for call in calls_of(trace, *operations)]


@pytest.mark.parametrize(
    ("how", "form"),
    [
        *((how, form) for how in ("from_file", "from_memory") for form in ("bare", "zstd2")),
        *(("registered", form) for form in "bundle zstd1 zstd2 zstd3 zlib1 zlib2 zlib3".split()),
    ],
)
def test_kernels_have_their_names_and_arguments(case, how, form):
    trace = case(how, form)
    launches = calls_of(trace, "launch_kernel")
    kernels = [trace.definitions.kernels[call["kernel"]] for call in launches]
    assert {kernel.name: kernel.parameters for kernel in kernels} == LAYOUTS
    x = calls_of(trace, "allocate")[0]["address"]
    assert [call["arguments"] for call in launches] == [
        struct.pack("Qf", x, 1.5),
        struct.pack("b7xbdhQ", 5, 7, 2.5, -2, x),
        b"",
        struct.pack("i", 9),
    ]
    assert not trace.header.notes and not trace.blobs


def test_the_header_names_the_runtime_and_calls_the_device_soft(case):
    header = case("from_file").header
    assert (header.vendor, header.runtimes[0].release) == ("hip", "HIP 6.3")
    assert header.devices[0].kind == "soft"
    assert header.devices[0].architecture.startswith("gfx942")


def test_every_form_of_launch_is_the_same_launch(tmp_path, hip_built):
    command = hip_built / "cases", "launch_forms", hip_built / "bundle"
    _, trace = record(tmp_path, *command, env=soft_environment())
    launches = calls_of(trace, "launch_kernel")
    arguments = struct.pack("Qf", calls_of(trace, "allocate")[0]["address"], 1.5)
    assert [symbol[:16] for symbol in symbols_of(trace, "launch_kernel")] == [
        *("hipExtModuleLaun", "hipHccModuleLaun", "_Z24hipExtModule", "_Z24hipHccModule"),
        *("hipExtLaunchKern", "hipLaunchKernel_", "hipModuleLaunchK", "hipModuleLaunchK"),
    ]
    for call in launches:
        kernel = trace.definitions.kernels[call["kernel"]]
        assert (kernel.name, kernel.parameters) == ("add", LAYOUTS["add"])
        assert (call["grid_x"], call["block_x"], call["arguments"]) == (2, 32, arguments)
    assert trace.source(trace.calls.rows("launch_kernel")[6]).text.startswith("CHECK(hipLaunchBy")


def test_hips_calls_of_its_own_exports_are_left_out(case):
    trace = case("own_exports")
    upload, download, _ = calls_of(trace, "memcpy")
    assert symbols_of(trace, "memcpy")[:2] == ["hipMemcpyToSymbolAsync", "hipMemcpyFromSymbol"]
    assert upload["destination"] == download["source"] != 0
    assert upload["destination"] % 8 == 4


def test_a_capture_with_a_fork_has_its_nodes_and_edges(case):
    calls = calls_of(case("fork_and_join"), "memset", "launch_kernel", "memcpy")[:4]
    assert [(call["graph"], call["node"], sorted(call["dependencies"])) for call in calls] == [
        (1, 1, []),
        (1, 2, [1]),
        (1, 3, [1]),
        (1, 4, [2, 3]),
    ]


def test_per_thread_twins_capture_the_threads_own_stream(case):
    trace = case("per_thread")
    fills = calls_of(trace, "memset")
    seen = [(trace.handles["stream"][c["stream"]], c["node"], c["dependencies"]) for c in fills]
    assert seen == [(2, 1, []), (2, 2, [1]), (1, 0, [])]


def test_copies_are_paired_though_hip_lists_nodes_in_its_own_order(case):
    trace = case("nested")
    (child,), (clone,) = calls_of(trace, "add_child_node"), calls_of(trace, "clone_graph")
    assert child["original_nodes"] == [call["node"] for call in calls_of(trace, "launch_kernel")]
    assert clone["original_graphs"] == [child["graph"], child["copied_graphs"][0]]
    copy_of = dict(zip(clone["original_nodes"], clone["copied_nodes"], strict=True))
    late = calls_of(trace, "add_empty_node")[0]["node"]
    assert copy_of[late] == calls_of(trace, "destroy_node")[0]["node"]
    assert len(copy_of) == 5


@pytest.mark.parametrize("memory", [None, MemoryOptions()])
def test_results_and_last_errors_are_as_they_are_bare(case, memory):
    trace = case("mistakes", memory=memory)
    assert {901, 904} <= set(trace.calls["result"].tolist())


def test_memory_has_what_a_launch_reaches_with_its_globals_and_code(case, hip_built):
    trace = case("memory", "zstd2", memory=MemoryOptions())

    def content(region, pages):
        return Pages(trace).read(np.frombuffer(pages, "<u4"))[: region.size].tobytes()

    registered, loaded, during_capture = (
        {region.symbol or region.size: region for region in snapshot.regions}
        for snapshot in trace.definitions.snapshots
    )
    assert registered.keys() == {256, 100, "gain"}
    assert {256, 100, "gain"} <= loaded.keys() == during_capture.keys()
    x, gain = registered[256], registered["gain"]
    assert (content(x, x.before)[:4], content(x, x.after)[:4]) == (bytes(4), struct.pack("f", 2))
    assert content(registered[100], registered[100].before) == b"\3" * 100
    assert content(gain, gain.before) == struct.pack("ff", 0, 1.5)
    assert gain.image != loaded["gain"].image
    for kernel in trace.definitions.kernels[1:]:
        assert trace.image(kernel.image) == (hip_built / "bare").read_bytes()
    assert not trace.header.notes


def test_structs_by_value_and_those_that_changed_between_releases(case):
    trace = case("rare_calls")
    (volume,), (node,) = calls_of(trace, "memset_volume"), calls_of(trace, "add_memset_node")
    assert [volume[name] for name in "pitch value width height depth".split()] == [32, 1, 8, 4, 2]
    assert [node[name] for name in "value element_size width height".split()] == [7, 4, 9, 1]
    assert volume["destination"] == node["destination"] != 0
    assert symbols_of(trace, "allocate") == ["hipMalloc", "hipMalloc3D"]
    assert calls_of(trace, "memcpy")[0]["destination_y"] == 2
    assert symbols_of(trace, "create_texture") == ["hipCreateTextureObject"]
    assert trace.header.notes == ["the events that a hipExt launch records are not in the trace"]


def test_entry_points_from_the_runtime_are_recorded(case):
    trace = case("entry_points")
    assert [call["size"] for call in calls_of(trace, "allocate")] == [256, 111]
    assert symbols_of(trace, "synchronize_stream") == ["hipStreamSynchronize_spt"]
    assert not trace.header.notes


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """The installed runtime, a wheel's own copy, and a plugin linked to each."""
    folder, installed = tmp_path_factory.mktemp("wheel"), set_up_soft_gpu().hip
    # A wheel's copy has a SONAME of its own, so that both can be loaded.
    copy = folder / "libamdhip64.so.W"
    copy.write_bytes(installed.read_bytes().replace(b"libamdhip64.so.6\0", b"libamdhip64.so.W\0"))
    for needed in "libamd_comgr.so.2", "libnuma.so.1", "libstdc++.so.6", "libgcc_s.so.1":
        (folder / needed).symlink_to(installed.with_name(needed))
    source, options = PROGRAMS / "hip_plugin.c", ("-shared", "-fPIC")
    search = f"-Wl,--disable-new-dtags,-rpath,{installed.parent}"
    return {
        "opener": compile_c(PROGRAMS / "opener.c", folder / "opener", "-ldl", search),
        "installed": installed,
        "copy": copy,
        "plugin": build_hip_program(source, folder / "plugin.so", *options),
        "bundling": build_hip_program(source, folder / "bundling.so", *options, runtime=copy),
    }


@pytest.mark.parametrize(
    ("opened", "runtimes"),
    [
        ("libamdhip64.so", "installed"),
        ("libamdhip64.so.6", "installed"),
        ("copy", "copy"),
        ("bundling", "copy"),
        ("plugin bundling plugin", "installed copy"),
        ("installed bundling", "installed copy"),
    ],
)
def test_each_caller_reaches_the_runtime_that_it_chose(tmp_path, libraries, opened, runtimes):
    paths = [libraries.get(name, name) for name in opened.split()]
    done, trace = record_alike(tmp_path, libraries["opener"], *paths)
    assert done.stdout == "0 " * len(paths)
    assert [call["size"] - 1 for call in calls_of(trace, "allocate")] == [*range(len(paths))]
    assert all(call["node"] for call in calls_of(trace, "memset"))
    expected = [str(libraries[name].resolve()) for name in runtimes.split()]
    assert [runtime.path for runtime in trace.header.runtimes] == expected
    assert not trace.header.notes


def test_a_second_copy_found_by_dlsym_is_left_alone_and_named(tmp_path, libraries):
    _, trace = record_alike(tmp_path, *map(libraries.get, ["opener", "installed", "copy"]))
    assert [call["size"] for call in calls_of(trace, "allocate")] == [1]
    (note,) = trace.header.notes
    assert note.endswith(f"bypassed the recorder: a second runtime is loaded, {libraries['copy']}")


@pytest.mark.parametrize("name", ["memory", "nested"])
def test_a_trigger_watches_every_launch_and_changes_no_result(case, name):
    memory = MemoryOptions(triggers=["nan", "fault"], is_only_triggered=True)
    trigger = case(name, memory=memory).header.trigger
    assert (trigger.kind, trigger.blind_spot) == ("", "")
