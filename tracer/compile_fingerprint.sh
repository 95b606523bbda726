#!/bin/sh
# Makes csrc/fingerprint.ptx from csrc/fingerprint.cu. Needs nvcc.
set -eu
cd "$(dirname "$0")/csrc"
ptx=$(nvcc -ptx -arch=compute_75 -O3 -o /dev/stdout fingerprint.cu)
{
  echo "// Made by tracer/compile_fingerprint.sh from sources with this SHA-256:"
  echo "// $(cat fingerprint.h fingerprint.cu | sha256sum | cut -d' ' -f1)"
  # It uses nothing newer than this, and so loads on older drivers and GPUs too.
  echo "$ptx" | sed -e '/^\s*\/\//d' -e '/^$/d' -e 's/^\.version .*/.version 7.0/' -e 's/^\.target .*/.target sm_70/'
} > fingerprint.ptx
