"""Streams, events and waiting for them."""

from graphreel.spec.effects import Effect
from graphreel.spec.graphs import simple_operation
from graphreel.spec.operation import Operation

_WITH_PRIORITY = "StreamCreateWithPriority(&stream, stream_flags, priority)"

STREAM_OPERATIONS = [
    Operation(
        "create_stream",
        "stream_flags priority",
        creates="stream",
        cuda=[
            "cuStreamCreate(&stream, stream_flags)",
            f"cu{_WITH_PRIORITY}",
            "!cuGreenCtxStreamCreate(&stream, _, stream_flags, priority)",
        ],
        hip=[
            "hipStreamCreateWithFlags(&stream, stream_flags)",
            f"hip{_WITH_PRIORITY}",
            "hipStreamCreate(&stream)",
            "!hipExtStreamCreateWithCUMask(&stream, _:4, _)",
            "!hipExecutionCtxStreamCreate(&stream, _, stream_flags, priority)",
        ],
    ),
    Operation(
        "destroy_stream",
        "stream",
        cuda=["cuStreamDestroy_v2(stream)", "cuStreamDestroy(stream)"],
        hip="hipStreamDestroy(stream)",
        destroys="stream",
    ),
    Operation(
        "set_stream_attribute",
        "stream attributes",
        cuda="cuStreamSetAttribute[_ptsz](stream, $attribute_id:4, $attribute_value)",
        hip="hipStreamSetAttribute(stream, $attribute_id:4, $attribute_value)",
        effects=Effect.CONFIGURES,
    ),
    *(
        Operation(
            f"{verb.lower()}_stream",
            "stream",
            cuda=f"cuStream{verb}[_ptsz](stream)",
            hip=f"hipStream{verb}[_spt](stream)",
            observers="capture small_copy",
            effects=Effect.WAITS_FOR_STREAM | effect,
        )
        for verb, effect in (("Synchronize", Effect.SYNCHRONIZES), ("Query", Effect.QUERIES))
    ),
    Operation(
        "synchronize_device",
        cuda=["cuCtxSynchronize()", "cuCtxSynchronize_v2($context)"],
        hip=["hipDeviceSynchronize()", "!hipCtxSynchronize()", "!hipExecutionCtxSynchronize(_)"],
        observers="small_copy",
        effects=Effect.WAITS_FOR_DEVICE | Effect.SYNCHRONIZES,
    ),
    Operation(
        "create_event",
        "event_flags",
        creates="event",
        cuda="cuEventCreate(&event, event_flags)",
        hip=["hipEventCreateWithFlags(&event, event_flags)", "hipEventCreate(&event)"],
    ),
    Operation(
        "import_event",
        creates="event",
        cuda="cuIpcOpenEventHandle(&event, _:64)",
        hip="hipIpcOpenEventHandle(&event, _:64)",
        replay="setup",
    ),
    Operation(
        "destroy_event",
        "event",
        cuda=["cuEventDestroy_v2(event)", "cuEventDestroy(event)"],
        hip="hipEventDestroy(event)",
        destroys="event",
    ),
    simple_operation(
        "synchronize_event",
        "event",
        "EventSynchronize(event)",
        "small_copy",
        effects=Effect.WAITS_FOR_EVENT | Effect.SYNCHRONIZES,
    ),
    simple_operation(
        "query_event",
        "event",
        "EventQuery(event)",
        "small_copy",
        effects=Effect.WAITS_FOR_EVENT | Effect.QUERIES,
    ),
    Operation(
        "record_device_event",
        "event",
        cuda=["cuCtxRecordEvent($context, event)", "!cuGreenCtxRecordEvent(_, event)"],
        hip="!hipExecutionCtxRecordEvent(_, event)",
        effects=Effect.RECORDS_DEVICE_EVENT | Effect.HIDDEN_ORDER,
    ),
    Operation(
        "wait_device_event",
        "event",
        cuda=["cuCtxWaitEvent($context, event)", "!cuGreenCtxWaitEvent(_, event)"],
        hip="!hipExecutionCtxWaitEvent(_, event)",
        effects=Effect.STREAM_WAITS | Effect.HIDDEN_ORDER,
    ),
]
