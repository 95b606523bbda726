"""The forms in which hipcc packs code objects."""

import hashlib
import struct
import zlib

import zstandard


def bundled(objects):
    """Clang's offload bundle, with the empty host entry that hipcc puts first."""
    entries = {"host-x86_64-unknown-linux-gnu-": b""}
    entries |= {f"hipv4-amdgcn-amd-amdhsa--{target}": code for target, code in objects.items()}
    head, body = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("Q", len(entries)), b""
    for name, code in entries.items():
        head += struct.pack("QQQ", 4096 + len(body), len(code), len(name)) + name.encode()
        body += code + bytes(-len(code) % 4096)
    return head.ljust(4096, b"\0") + body


def compressed(bundle, version, method):
    data = {"zlib": zlib, "zstd": zstandard}[method].compress(bundle)
    sizes = {
        1: struct.pack("<I", len(bundle)),
        2: struct.pack("<II", 24 + len(data), len(bundle)),
        3: struct.pack("<QQ", 32 + len(data), len(bundle)),
    }
    head = b"CCOB" + struct.pack("<HH", version, method == "zstd") + sizes[version]
    return head + hashlib.md5(bundle).digest()[:8] + data
