"""The structs of cuda.h that describe textures and arrays, which a snapshot holds as bytes."""

import struct

RESOURCE_DESCRIPTOR = struct.Struct("<I4xQ128s")
"""A CUDA_RESOURCE_DESC: its type, then an array or a device address, then the rest."""
ARRAY_RESOURCE = 0
LINEAR_RESOURCES = 2, 3
"""CU_RESOURCE_TYPE_LINEAR and CU_RESOURCE_TYPE_PITCH2D."""

SAMPLING_DESCRIPTOR_SIZE = 104
"""Of a CUDA_TEXTURE_DESC."""
VIEW_DESCRIPTOR_SIZE = 112
"""Of a CUDA_RESOURCE_VIEW_DESC."""

ARRAY_DESCRIPTOR = struct.Struct("<3Q3I4x")
"""A CUDA_ARRAY3D_DESCRIPTOR: width, height, depth, format, channels and flags."""

COPY_3D = struct.Struct("<32xI12x2Q8x2Q32xI12x2Q8x2Q3Q")
"""A CUDA_MEMCPY3D without offsets. For the source and then the destination: the memory type, device
address, array, pitch and height. Then the width in bytes, height and depth."""


def byte_resource(address: int, size: int) -> bytes:
    """A CUDA_RESOURCE_DESC of linear memory that holds one channel of unsigned bytes."""
    return RESOURCE_DESCRIPTOR.pack(LINEAR_RESOURCES[0], address, struct.pack("<IIQ", 1, 1, size))
