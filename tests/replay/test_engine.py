"""Single behaviours of the engine, on AMD's real runtime."""

import struct

from graphreel.format.calls import NOT_REPLAYED
from support.graphs import BUFFER, Program, attribute
from support.replaying import kinds, on_soft

MIB = 1 << 20


def reasons(replay):
    return {int(number): each.text for each in replay.account.remarks for number in each.numbers}


def test_every_family_of_calls_replays_without_divergence():
    program = Program()
    call, new, stream = program.call, program.new, program.stream
    mapped, pinned, host, pooled, managed, pitched = (BUFFER + n * 64 * MIB for n in range(1, 7))
    on_device = {"allocation_type": 1, "location": "DEVICE", "device": 3}
    access = struct.pack("<3i", 1, 3, 3)
    call("allocate", address=BUFFER, size=MIB)
    call("allocate_pinned", address=pinned, size=MIB, pinned_flags=2)
    call("register_host", address=host + 16, size=8192)
    call("allocate_managed", address=managed, size=MIB, flags=1)
    call("allocate_pitched", address=pitched, width=100, height=4, element_size=4, pitch=512)
    call("reserve_addresses", address=mapped, size=4 * MIB)
    for start in mapped, mapped + 2 * MIB:
        call("create_physical", physical=(physical := new("physical")), size=2 * MIB, **on_device)
        call("map_memory", address=start, size=2 * MIB, physical=physical)
        call("set_access", address=start, size=2 * MIB, access=access)
    call("get_pool", pool=(pool := new("pool")), device=3)
    call("allocate_async", address=pooled, size=4096, pool=pool, stream=stream)
    call("create_event", event=(event := new("event")), event_flags=2)
    call("create_stream", stream=(side := new("stream")), stream_flags=1, priority=-5)
    call("set_capture_mode", capture_mode="RELAXED")
    call("write_value", stream=side, address=BUFFER, value=5, element_size=4)
    call("launch_host", stream=new("stream", raw=2), callback=0xBAD, user_data=0xBAD)
    call("record_event", event=event, stream=side, thread=1)
    call("wait_event", event=event, stream=new("stream", raw=1), thread=2)
    call("query_event", event=event, result="NOT_READY")

    inner = program.graph("inner")
    graph = program.graph("first", "empty 0", "memset 1")
    program.add(graph, "host", callback=0xBAD, user_data=0xBAD)
    program.add(graph, "memset", destination=mapped + 2 * MIB + 256, value=7)
    program.add(graph, "memcpy", source=pinned, source_type="HOST", destination=pitched + 512)
    program.add(graph, "memcpy", destination=host + 16, destination_type="HOST", source=managed)
    program.child(graph, inner)
    clone = program.clone(graph)
    program.set(program.nodes[clone][0], "first", scalar=2)
    executable = program.instantiate(clone)
    program.launch(executable)
    program.update_node(executable, program.nodes[clone][0], "first", scalar=3)
    program.update_node(executable, program.nodes[clone][2], "memset", value=9)
    program.launch(executable)
    call(
        "create_user_object",
        user_object=(owned := new("user_object")),
        callback=0xBAD,
        count=1,
        flags=1,
    )
    call("release_user_object", user_object=owned, count=1)
    call("synchronize_device")
    call("free_async", address=pooled, stream=stream)
    call("unmap_memory", address=mapped, size=2 * MIB)
    call("unregister_host", address=host + 16)
    call("free_pinned", address=pinned)
    call("free", address=BUFFER)

    replay = on_soft(program)
    assert ([each.message for each in replay.diff.divergences], reasons(replay)) == ([], {})
    assert replay.replayed == len(program.rows)
    # HIP copies from managed to host memory by itself, so the device sees five of the six.
    assert replay.diff.compared_dispatches == 2 * 5


def test_no_stale_handle_or_address_reaches_the_runtime():
    program = Program()
    program.call("allocate", address=BUFFER, size=64 * MIB)
    graph = program.graph("kernel")
    program.add(graph, "memset", width=8 * MIB)
    program.add(graph, "memcpy", source=0x1234_5678, source_type="HOST", destination=0xDEAD_0000)
    executable = program.instantiate(graph)
    program.call("free", address=BUFFER)
    program.launch(executable)
    program.call("destroy_graph", graph=graph)
    stale = [
        program.update_node(executable, program.nodes[graph][0]),
        program.update(executable, graph),
        program.call("free", address=BUFFER, result="INVALID_VALUE"),
        program.call("wait_value", stream=program.stream, address=BUFFER, element_size=4),
    ]
    replay = on_soft(program)
    assert kinds(replay.diff) == [] and replay.diff.compared_launches == 1
    assert sorted(reasons(replay)) == [row + 1 for row in stale] and replay.skipped == 4
    assert (replay.trace.calls["result"][stale] == NOT_REPLAYED).all()


def test_after_a_crash_the_rest_goes_on_with_what_was_built_before():
    program = Program()
    healthy = program.instantiate(program.graph("kernel", "kernel 0"))
    graphs = [program.graph() for _ in range(2)]
    program.child(graphs[0], program.graph("kernel"))
    program.child(graphs[1], program.graph("kernel", "kernel 0"))
    doomed = program.instantiate(graphs[0])
    fatal = program.update(doomed, graphs[1], "TOPOLOGY_CHANGED")
    dependent, independent = program.launch(doomed), program.launch(healthy)
    replay = on_soft(program)
    assert [(each.kind, each.call) for each in replay.diff.divergences] == [("crash", fatal + 1)]
    assert list(reasons(replay)) == [dependent + 1]
    assert [each.call for each in replay.account.observations] == [independent + 1]


def test_what_hip_cannot_express_is_named_and_the_rest_still_runs():
    program = Program()
    graph = program.graph("before")
    body = program.conditional(graph, "WHILE", after=program.nodes[graph][:1])
    program.add(body, "looped")
    program.add(graph, "after", program.nodes[graph][1:])
    program.launch(program.instantiate(graph))
    program.launch(
        program.instantiate(program.capture(("clustered", {"attributes": attribute(4, 2, 1, 1)})))
    )
    diff = on_soft(program).diff
    assert kinds(diff) == ["unsupported"] * 2 and diff.compared_dispatches == 3
    assert "conditional" in diff.divergences[0].message and "CLUSTER" in diff.divergences[1].message


def test_an_empty_node_takes_the_place_of_one_that_the_runtime_refuses():
    program = Program()
    graph = program.graph("before")
    program.add(graph, "after", [program.add(graph, "host", program.nodes[graph][:1], callback=0)])
    program.launch(program.instantiate(graph))
    replay = on_soft(program)
    assert (kinds(replay.diff), replay.skipped, replay.diff.compared_dispatches) == (
        ["result"],
        0,
        2,
    )


def test_a_refusal_that_changed_a_fill_is_seen():
    program = Program()
    program.call("allocate", address=BUFFER, size=MIB)
    graphs = [program.graph() for _ in range(2)]
    for graph, value, last in zip(graphs, (1, 2), ("kernel", "empty"), strict=True):
        program.add(graph, last, [program.add(graph, "memset", value=value)])
    executable = program.instantiate(graphs[0])
    program.update(
        executable, graphs[1], "NODE_TYPE_CHANGED", error_node=program.nodes[graphs[1]][1]
    )
    program.launch(executable)
    (found,) = on_soft(program).diff.divergences
    assert "the value 0x2 instead of 0x1" in found.message and "refused" in found.message


def test_any_name_and_a_full_queue_do_no_harm():
    """The soft GPU runs kernels with the runtime's prefix, and holds work back while it watches."""
    program = Program("hip")
    names = ["int", 'a"); b\n', "__amd_rocclr_copyBuffer", "é", ""]
    graph = program.graph()
    for step in range(20_000):
        program.add(graph, names[step % len(names)], program.nodes[graph][-1:], scalar=step)
    program.launch(program.instantiate(graph))
    diff = on_soft(program, timeout=10).diff
    assert kinds(diff) == [] and diff.compared_dispatches == 20_000
