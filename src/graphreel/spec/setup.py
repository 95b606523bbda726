"""Contexts and modules, which replay sets up in its own way."""

from collections.abc import Sequence

from graphreel.spec.effects import Effect
from graphreel.spec.operation import Operation


def _setup(
    name: str,
    inputs: str,
    cuda: Sequence[str],
    hip: Sequence[str],
    creates: str = "",
    finds: str = "",
    outputs: str = "",
    observers: str = "",
    effects: Effect = Effect.NONE,
    destroys: str | None = None,
) -> Operation:
    return Operation(
        name,
        inputs,
        creates,
        finds,
        outputs,
        cuda,
        hip,
        observers=observers,
        destroys=destroys,
        effects=Effect.CONFIGURES | effects,
        replay="setup",
    )


def _versions(name: str, parameters: str) -> list[str]:
    return [f"{name}_v2({parameters})", f"{name}({parameters})"]


_LIBRARY_OPTIONS = "_, _, _:4, _, _, _:4"


def _loaders(prefix: str) -> list[str]:
    return [
        f"{prefix}ModuleLoad(&module, $image_path)",
        f"{prefix}ModuleLoadData(&module, $image)",
        f"{prefix}ModuleLoadDataEx(&module, $image, _:4, _, _)",
        f"{prefix}ModuleLoadFatBinary(&module, $image)",
        f"{prefix}LibraryLoadData(&module, $image, {_LIBRARY_OPTIONS})",
        f"{prefix}LibraryLoadFromFile(&module, $image_path, {_LIBRARY_OPTIONS})",
    ]


SETUP_OPERATIONS = [
    _setup("initialize", "", ["cuInit(_:4)"], ["hipInit(_:4)"], effects=Effect.CONFIGURES_PROCESS),
    _setup("set_device", "device", [], ["hipSetDevice(device)"], effects=Effect.CONFIGURES_THREAD),
    _setup(
        "retain_context",
        "device",
        ["cuDevicePrimaryCtxRetain(&context, device)"],
        ["hipDevicePrimaryCtxRetain(&context, device)"],
        finds="context",
    ),
    _setup(
        "release_context",
        "device",
        _versions("cuDevicePrimaryCtxRelease", "device"),
        ["hipDevicePrimaryCtxRelease(device)"],
    ),
    _setup(
        "reset_device",
        "device",
        _versions("cuDevicePrimaryCtxReset", "device"),
        ["hipDeviceReset()", "hipDevicePrimaryCtxReset(device)"],
        observers="device_reset timing",
        effects=Effect.CONFIGURES_PROCESS | Effect.WAITS_FOR_DEVICE,
    ),
    _setup(
        "create_context",
        "flags device",
        [
            *_versions("cuCtxCreate", "&context, flags:4, device"),
            "cuCtxCreate_v3(&context, _, _:4, flags:4, device)",
            "cuCtxCreate_v4(&context, _, flags:4, device)",
        ],
        ["hipCtxCreate(&context, flags:4, device)"],
        creates="context",
        effects=Effect.CONFIGURES_PROCESS,
    ),
    _setup(
        "destroy_context",
        "context",
        _versions("cuCtxDestroy", "context"),
        ["hipCtxDestroy(context)"],
        observers="device_reset timing",
        effects=Effect.CONFIGURES_PROCESS | Effect.WAITS_FOR_DEVICE,
        destroys="context",
    ),
    _setup(
        "set_context",
        "context",
        ["cuCtxSetCurrent(context)"],
        ["hipCtxSetCurrent(context)"],
        effects=Effect.CONFIGURES_THREAD,
    ),
    _setup(
        "push_context",
        "context",
        _versions("cuCtxPushCurrent", "context"),
        ["hipCtxPushCurrent(context)"],
        effects=Effect.CONTEXT_STACK,
    ),
    _setup(
        "pop_context",
        "",
        _versions("cuCtxPopCurrent", "_"),
        ["hipCtxPopCurrent(_)"],
        effects=Effect.CONTEXT_STACK,
    ),
    Operation(
        "set_limit",
        "setting size",
        cuda="cuCtxSetLimit(setting, size)",
        hip="hipDeviceSetLimit(setting, size)",
        effects=Effect.CONFIGURES | Effect.CONFIGURES_PROCESS,
    ),
    _setup("load_module", "", _loaders("cu"), _loaders("hip"), creates="module"),
    _setup(
        "get_library_module",
        "library",
        ["cuLibraryGetModule(&module, library)"],
        [],
        finds="module",
        observers="module",
    ),
    _setup(
        "unload_module",
        "module",
        ["cuModuleUnload(module)", "cuLibraryUnload(module)"],
        ["hipModuleUnload(module)", "hipLibraryUnload(module)"],
        observers="module",
        destroys="module",
    ),
    # `value` is the raw handle. Launches carry the kernel that it stands for.
    _setup(
        "get_kernel",
        "module text",
        ["cuModuleGetFunction(&value, module, $text)", "cuLibraryGetKernel(&value, module, $text)"],
        [
            "hipModuleGetFunction(&value, module, $text)",
            "hipLibraryGetKernel(&value, module, $text)",
        ],
        outputs="value",
        observers="module",
    ),
    _setup(
        "get_kernel_function",
        "source",
        [],
        ["hipGetFuncBySymbol(&value, source)"],
        outputs="value",
        observers="module",
    ),
    _setup(
        "get_global",
        "module text",
        [
            "cuModuleGetGlobal_v2(&address, &size, module, $text)",
            "cuLibraryGetGlobal(&address, &size, module, $text)",
            "cuLibraryGetManaged(&address, &size, module, $text)",
        ],
        [
            "hipModuleGetGlobal(&address, &size, module, $text)",
            "hipLibraryGetGlobal(&address, &size, module, $text)",
            "hipLibraryGetManaged(&address, &size, module, $text)",
        ],
        outputs="address size",
        observers="module",
        effects=Effect.CONFIGURES_PROCESS,
    ),
    Operation(
        "set_kernel_attribute",
        "kernel kernel_attribute value",
        cuda=[
            "cuFuncSetAttribute($function, kernel_attribute, value:4)",
            "!cuKernelSetAttribute(kernel_attribute, value:4, $library_kernel, _:4)",
        ],
        hip=[
            "hipFuncSetAttribute($function, kernel_attribute, value:4)",
            "!hipKernelSetAttribute(kernel_attribute, value:4, $library_kernel, _:4)",
        ],
        effects=Effect.CONFIGURES,
    ),
]
