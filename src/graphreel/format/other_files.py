"""Says what a file is that was given as a trace and is none, and how to get the trace from it."""

import re
import shlex
from pathlib import Path

from graphreel.errors import TraceError

SNIFFED_BYTES = 512
ARCHIVE_SUFFIXES = ".gz", ".zip", ".zst", ".xz", ".bz2", ".7z"

_UNPACK = "Unpack it first: "
_COPY_AGAIN = "Copy the file again in binary mode, or inside an archive."
# A pattern for the start of the file, what the file is, and what to do. {} is its path.
_KINDS = (
    (rb"\x1f\x8b", "is compressed with gzip", _UNPACK + "gzip -dc {} > unpacked.reel"),
    (rb"\x28\xb5\x2f\xfd", "is compressed with zstd", _UNPACK + "zstd -dc {} > unpacked.reel"),
    (rb"\xfd7zXZ", "is compressed with xz", _UNPACK + "xz -dc {} > unpacked.reel"),
    (rb"BZh[1-9]", "is compressed with bzip2", _UNPACK + "bzip2 -dc {} > unpacked.reel"),
    (rb"PK\x03\x04", "is a zip archive", _UNPACK + "unzip {}"),
    (rb"7z\xbc\xaf", "is a 7z archive", _UNPACK + "7z x {}"),
    (rb"(?s:.{257})ustar", "is a tar archive", _UNPACK + "tar xf {}"),
    (
        rb"version https://git-lfs",
        "is a Git LFS pointer, and not the trace that it points to",
        "Fetch the trace with `git lfs pull`.",
    ),
    (
        rb"(?i)\s*<(!doctype html|html)",
        "is a web page, and not a graphreel trace",
        "The download probably got a login or preview page. Download the raw file.",
    ),
    (
        rb"(?s:.{1,12})g\0?r\0?a\0?p\0?h\0?r\0?e\0?e\0?l\0?\x01",
        "is a trace that was converted as if it were text",
        _COPY_AGAIN,
    ),
)


def not_a_trace(path: Path, start: bytes) -> TraceError:
    for pattern, what, advice in _KINDS:
        if re.match(pattern, start):
            return TraceError(f"{path} {what}", advice.format(shlex.quote(str(path))))
    return TraceError(
        f"{path} is not a graphreel trace", "Make one with `graphreel record -- COMMAND`."
    )
