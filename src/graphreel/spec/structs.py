"""The vendors' structs on x86-64, as `member@offset=term`. `notation` explains the terms.

Members that are left out are not recorded, and are zero in a replay. A name such as
`CUgraphNodeParams/kernel` is one arm of a tagged union.
"""

STRUCTS: dict[str, tuple[int, str]] = {}


def _struct(name: str, size: int, members: str) -> None:
    STRUCTS[name] = size, members


def _shape(at: int, grid: str = "gridDim", block: str = "blockDim") -> str:
    return f"""
        {grid}X@{at}=grid_x {grid}Y@{at + 4}=grid_y {grid}Z@{at + 8}=grid_z
        {block}X@{at + 12}=block_x {block}Y@{at + 16}=block_y {block}Z@{at + 20}=block_z
    """


def _plane(prefix: str, side: str, at: int) -> str:
    """One side of a driver-style 2D copy."""
    return f"""
        {prefix}XInBytes@{at}={side}_x {prefix}Y@{at + 8}={side}_y
        {_memory_of(prefix, side, at + 16)} {prefix}Pitch@{at + 48}={side}_pitch
    """


def _volume(prefix: str, side: str, at: int, pitch_at: int) -> str:
    """One side of a driver-style 3D copy."""
    return f"""
        {prefix}XInBytes@{at}={side}_x {prefix}Y@{at + 8}={side}_y {prefix}Z@{at + 16}={side}_z
        {_memory_of(prefix, side, at + 32)}
        {prefix}Pitch@{pitch_at}={side}_pitch {prefix}Height@{pitch_at + 8}={side}_height
    """


def _memory_of(prefix: str, side: str, at: int) -> str:
    return f"""
        {prefix}MemoryType@{at}={side}_type {prefix}Host@{at + 8}=${side}_host
        {prefix}Device@{at + 16}=${side}_device {prefix}Array@{at + 24}=${side}_array
    """


def _pitched(prefix: str, side: str, at: int) -> str:
    """One side of a runtime-style 3D copy.

    HIP wants an `xsize`, so replay gives it the pitch. The recorder keeps the last member that
    names a field, so the real pitch must come after it.
    """
    return f"""
        {prefix}Array@{at}=${side}_array {prefix}Pos.x@{at + 8}={side}_x
        {prefix}Pos.y@{at + 16}={side}_y {prefix}Pos.z@{at + 24}={side}_z
        {prefix}Ptr.ptr@{at + 32}=${side}_device {prefix}Ptr.xsize@{at + 48}={side}_pitch
        {prefix}Ptr.pitch@{at + 40}={side}_pitch {prefix}Ptr.ysize@{at + 56}={side}_height
    """


_KERNEL = f"""
    func@0=$function {_shape(8)} sharedMemBytes@32=shared_bytes
    kernelParams@40=$parameters extra@48=$extra
"""
_struct("CUDA_KERNEL_NODE_PARAMS_v1", 56, _KERNEL)
_struct("CUDA_KERNEL_NODE_PARAMS_v2", 72, _KERNEL + "kern@56=$library_kernel")
_struct("dim3/grid", 12, "x@0=grid_x y@4=grid_y z@8=grid_z")
_struct("dim3/block", 12, "x@0=block_x y@4=block_y z@8=block_z")
_struct(
    "hipKernelNodeParams",
    64,
    """blockDim@0=dim3/block extra@16=$extra func@24=$function gridDim@32=dim3/grid
    kernelParams@48=$parameters sharedMemBytes@56=shared_bytes""",
)

_ATTRIBUTES = "attrs@40=$attribute_list numAttrs@48=$attribute_count:4"
for _name in "CUlaunchConfig", "HIP_LAUNCH_CONFIG":
    _struct(
        _name, 56, f"{_shape(0)} sharedMemBytes@24=shared_bytes hStream@32=stream {_ATTRIBUTES}"
    )
_struct(
    "hipLaunchConfig_t",
    56,
    f"""gridDim@0=dim3/grid blockDim@12=dim3/block dynamicSmemBytes@24=shared_bytes:8
    stream@32=stream {_ATTRIBUTES}""",
)

for _name in "CUDA_MEMCPY2D", "hip_Memcpy2D":
    _struct(
        _name,
        128,
        f"""{_plane("src", "source", 0)} {_plane("dst", "destination", 56)}
        WidthInBytes@112=width Height@120=height""",
    )
for _name in "CUDA_MEMCPY3D", "CUDA_MEMCPY3D_PEER":
    _struct(
        _name,
        200,
        f"""{_volume("src", "source", 0, 72)} {_volume("dst", "destination", 88, 160)}
        WidthInBytes@176=width Height@184=height Depth@192=depth""",
    )
_struct(
    "HIP_MEMCPY3D",
    184,
    f"""{_volume("src", "source", 0, 64)} {_volume("dst", "destination", 80, 144)}
    WidthInBytes@160=width Height@168=height Depth@176=depth""",
)
_struct(
    "hipMemcpy3DParms",
    160,
    f"""{_pitched("src", "source", 0)} {_pitched("dst", "destination", 64)}
    extent.width@128=width extent.height@136=height extent.depth@144=depth kind@152=$direction:4""",
)

for _name in "CUDA_MEMSET_NODE_PARAMS", "HIP_MEMSET_NODE_PARAMS":
    _struct(
        _name,
        40,
        """dst@0=destination pitch@8=pitch value@16=value:4 elementSize@20=element_size
        width@24=width height@32=height""",
    )
_struct(
    "hipMemsetParams",
    48,
    """dst@0=destination elementSize@8=element_size height@16=height pitch@24=pitch
    value@32=value:4 width@40=width""",
)

_struct("hipPitchedPtr/filled", 32, "ptr@0=destination pitch@8=pitch")
_struct("hipPitchedPtr/allocated", 32, "ptr@0=address pitch@8=$row_size")
_struct("hipExtent/allocated", 24, "height@8=$rows depth@16=$planes")
_struct("hipExtent", 24, "width@0=width height@8=height depth@16=depth")
_struct("CUmemLocation", 8, "id@4=device")

_LOCATION = "location.type@8=location location.id@12=device"
for _name in "CUDA_HOST_NODE_PARAMS", "hipHostNodeParams":
    _struct(_name, 16, "fn@0=callback userData@8=user_data")
for _name in "CUmemAllocationProp", "hipMemAllocationProp":
    _struct(_name, 32, f"type@0=allocation_type requestedHandleTypes@4=handle_types {_LOCATION}")
for _name, _pool in (
    ("CUDA_MEM_ALLOC_NODE_PARAMS", "CUmemPoolProps"),
    ("hipMemAllocNodeParams", "hipMemPoolProps"),
):
    _struct(_pool, 88, f"allocType@0=allocation_type handleTypes@4=handle_types {_LOCATION}")
    _struct(
        _name,
        120,
        f"""poolProps@0={_pool} accessDescs@88=access[] accessDescCount@96=#access
        bytesize@104=size dptr@112=address""",
    )
for _name in "CUDA_BATCH_MEM_OP_NODE_PARAMS", "hipBatchMemOpNodeParams":
    _struct(
        _name,
        32,
        "ctx@0=$context count@8=#operations:4 paramArray@16=operations[] flags@24=flags:4",
    )

_struct(
    "CUDA_GRAPH_INSTANTIATE_PARAMS",
    32,
    """flags@0=instantiate_flags hUploadStream@8=stream hErrNode_out@16=error_node
    result_out@24=instantiate_result""",
)
_struct(
    "hipGraphInstantiateParams",
    32,
    """errNode_out@0=error_node flags@8=instantiate_flags result_out@16=instantiate_result
    uploadStream@24=stream""",
)
_struct(
    "CUgraphExecUpdateResultInfo",
    24,
    "result@0=update_result errorNode@8=error_node errorFromNode@16=error_from_node",
)
_struct("CUmulticastObjectProp", 32, "numDevices@0=count size@8=size handleTypes@16=handle_types:8")

_COMMON_ARMS = {
    "host": "host.fn@16=callback host.userData@24=user_data",
    "empty": "",
    "wait_event": "eventWait.event@16=event",
    "record_event": "eventRecord.event@16=event",
    "signal_semaphore": "",
    "wait_semaphore": "",
    "free": "free.dptr@16=address",
}
_NODE_ARMS = {
    "CUgraphNodeParams": {
        **_COMMON_ARMS,
        "kernel": "kernel@16=CUDA_KERNEL_NODE_PARAMS_v2",
        "memcpy": "memcpy.copyCtx@24=$context memcpy.copyParams@32=CUDA_MEMCPY3D",
        "memset": "memset@16=CUDA_MEMSET_NODE_PARAMS memset.ctx@56=$context",
        "child": "graph.graph@16=source_graph graph.ownership@24=ownership",
        "alloc": "alloc@16=CUDA_MEM_ALLOC_NODE_PARAMS",
        "memory_ops": "memOp@16=CUDA_BATCH_MEM_OP_NODE_PARAMS",
        "conditional": """conditional.handle@16=condition conditional.type@24=condition_type
            conditional.size@28=count conditional.phGraph_out@32=$body_list
            conditional.ctx@40=$context""",
        "memcpy_batch": """memcpyBatch.count@16=#sizes memcpyBatch.dsts@24=destinations[]
            memcpyBatch.srcs@32=sources[] memcpyBatch.sizes@40=sizes[]""",
    },
    "hipGraphNodeParams": {
        **_COMMON_ARMS,
        "kernel": "kernel@16=hipKernelNodeParams",
        "memcpy": "memcpy.copyParams@32=hipMemcpy3DParms",
        "memset": "memset@16=hipMemsetParams",
        "child": "graph.graph@16=source_graph",
        "alloc": "alloc@16=hipMemAllocNodeParams",
    },
}
for _name, _arms in _NODE_ARMS.items():
    for _kind, _members in _arms.items():
        _struct(f"{_name}/{_kind}", 256, f"type@0=?{_kind} {_members}")
