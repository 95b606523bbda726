"""Makes a snapshot's CUDA arrays again, and its texture objects with their recorded handles."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from graphreel.errors import GraphreelError, TraceError
from graphreel.format.records import Region, Texture
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.spec.enums import MEMORY_TYPE
from graphreel.spec.texture_structs import (
    ARRAY_DESCRIPTOR,
    ARRAY_RESOURCE,
    COPY_3D,
    LINEAR_RESOURCES,
    RESOURCE_DESCRIPTOR,
    SAMPLING_DESCRIPTOR_SIZE,
    VIEW_DESCRIPTOR_SIZE,
    byte_resource,
)

_PLACEHOLDER_BYTES = 512
_MOST_ATTEMPTS = 16
_INVALID = "the description of a texture or array in the trace is not valid"


class TextureError(GraphreelError):
    """This device cannot give a launch its textures."""


@dataclass(frozen=True)
class MirroredArray:
    """A CUDA array has no address, so its bytes are restored and compared in linear memory."""

    handle: int
    mirror: int
    row_bytes: int
    height: int
    depth: int

    @classmethod
    def create(cls, backend: Backend, region: Region) -> "MirroredArray":
        if len(region.array) != ARRAY_DESCRIPTOR.size:
            raise TraceError(_INVALID)
        height, depth = (max(each, 1) for each in ARRAY_DESCRIPTOR.unpack(region.array)[1:3])
        handle = backend.new("Array3DCreate_v2", region.array)
        row_bytes = region.size // (height * depth)
        return cls(handle, backend.allocate(region.size), row_bytes, height, depth)

    def copy(self, backend: Backend, to_mirror: bool) -> None:
        array = MEMORY_TYPE["ARRAY"], 0, self.handle, 0, 0
        mirror = MEMORY_TYPE["DEVICE"], self.mirror, 0, self.row_bytes, self.height
        sides = (*array, *mirror) if to_mirror else (*mirror, *array)
        backend.call("Memcpy3D_v2", COPY_3D.pack(*sides, self.row_bytes, self.height, self.depth))


class TextureObjects:
    """Kernels hold the handles as plain numbers, which no scan can find and patch.

    The driver gives out the lowest free handle. So placeholders occupy all up to the highest that
    is needed, and each texture is created right after its handle's placeholder is destroyed.
    """

    def __init__(
        self, backend: Backend, highest_handle: int, translate: Callable[[int], int]
    ) -> None:
        """`translate` gives the array or the address here for a recorded address, or else 0."""
        self._backend, self._translate = backend, translate
        self._objects: dict[int, Texture] = {}
        """By handle."""
        if highest_handle:
            resource = byte_resource(backend.allocate(_PLACEHOLDER_BYTES), _PLACEHOLDER_BYTES)
            placeholder = Texture(0, False, resource, bytes(SAMPLING_DESCRIPTOR_SIZE), b"")
            with suppress(RuntimeCallError):
                while self._create(placeholder, resource) < highest_handle:
                    pass

    def _create(self, texture: Texture, resource: bytes) -> int:
        if texture.is_surface:
            handle = self._backend.new("SurfObjectCreate", resource)
        else:
            handle = self._backend.new(
                "TexObjectCreate", resource, texture.sampling, texture.view or 0
            )
        self._objects[handle] = texture
        return handle

    def _replace(self, texture: Texture) -> None:
        sizes = (
            len(texture.resource),
            len(texture.sampling),
            len(texture.view) or VIEW_DESCRIPTOR_SIZE,
        )
        if sizes != (RESOURCE_DESCRIPTOR.size, SAMPLING_DESCRIPTOR_SIZE, VIEW_DESCRIPTOR_SIZE):
            raise TraceError(_INVALID)
        kind, recorded, rest = RESOURCE_DESCRIPTOR.unpack(texture.resource)
        if kind not in (ARRAY_RESOURCE, *LINEAR_RESOURCES):
            raise TraceError(_INVALID)
        # If the program had freed the memory, no kernel can use the texture.
        if not (memory := self._translate(recorded)):
            return
        if old := self._objects.pop(texture.handle, None):
            destroy = "SurfObjectDestroy" if old.is_surface else "TexObjectDestroy"
            self._backend.synchronize()
            self._backend.call(destroy, texture.handle)
        # An object that gets another handle stays, so that the next attempt does not get it too.
        for _ in range(_MOST_ATTEMPTS):
            handle = self._create(texture, RESOURCE_DESCRIPTOR.pack(kind, memory, rest))
            if handle == texture.handle:
                return
            self._backend.synchronize()
        raise TextureError(
            f"a texture gets the handle {handle} on this device, and had {texture.handle}"
        )

    def restore(self, textures: Sequence[Texture]) -> None:
        try:
            for texture in textures:
                if texture.resource and self._objects.get(texture.handle) != texture:
                    self._replace(texture)
        except RuntimeCallError as error:
            raise TextureError(f"this device cannot make its textures: {error.message}") from error
