#!/bin/sh
# Makes the PTX files in csrc from their sources. Needs nvcc.
set -eu
cd "$(dirname "$0")/csrc"

compile() {
  ptx=$(nvcc -ptx -arch=compute_75 -O3 -o /dev/stdout "$1.cu")
  {
    echo "// Made by tracer/compile_kernels.sh from sources with this SHA-256:"
    echo "// $(cat "$2" "$1.cu" | sha256sum | cut -d' ' -f1)"
    # It uses nothing newer than this, and so loads on older drivers and GPUs too.
    echo "$ptx" | sed -e '/^\s*\/\//d' -e '/^$/d' -e 's/^\.version .*/.version 7.0/' -e 's/^\.target .*/.target sm_70/'
  } > "$1.ptx"
}

compile fingerprint fingerprint.h
compile shadow non_finite.h
