"""Parameters that are no plain copy of a field.

A binding names such a parameter `$raw`. The recorder turns raw values into fields with the C
function `convert_NAME`, and replay turns fields back into raw values. Raw values that a binding
does not mention are zero.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Conversion:
    name: str
    raws: tuple[str, ...]
    fields: tuple[str, ...]
    after_call: bool = False


def _conversion(name: str, raws: str, fields: str = "", after_call: bool = False) -> Conversion:
    return Conversion(name, tuple(raws.split()), tuple(fields.split()), after_call)


# In the order in which the recorder applies them: a later one may read an earlier one's fields.
CONVERSIONS = (
    # A CUfunction, CUkernel, hipFunction_t or HIP host stub; or, if that is null, a CUkernel.
    _conversion("function", "function library_kernel", "kernel"),
    # An array of pointers to the arguments, or an `extra` list that holds them in one buffer.
    _conversion("arguments", "parameters extra", "arguments"),
    _conversion("work_items", "items_x items_y items_z", "grid_x grid_y grid_z"),
    # The events that a hipExt launch records around its kernel.
    _conversion("launch_events", "start_event stop_event"),
    _conversion("attribute_list", "attribute_list attribute_count", "attributes"),
    _conversion("attribute", "attribute_id attribute_value", "attributes"),
    # A hipMemcpyKind.
    _conversion("direction", "direction", "source_type destination_type"),
    _conversion("source", "source_host source_device source_array", "source"),
    _conversion(
        "destination", "destination_host destination_device destination_array", "destination"
    ),
    _conversion("source_symbol", "source_symbol source_offset", "source"),
    _conversion("destination_symbol", "destination_symbol destination_offset", "destination"),
    # The context that a node's copy or fill runs in. Replay passes its own.
    _conversion("context", "context"),
    _conversion("text", "text", "text"),
    # A pointer to a capture mode, which the call exchanges for the thread's.
    _conversion("exchanged_mode", "exchanged_mode", "capture_mode"),
    # The driver's own array of a conditional node's `count` bodies.
    _conversion("bodies", "body_list", "bodies", after_call=True),
    _conversion("volume", "row_size rows planes", "size", after_call=True),
    _conversion("image", "image image_path", after_call=True),
)
