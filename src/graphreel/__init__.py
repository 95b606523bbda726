"""A record-and-replay debugger for CUDA and HIP graphs."""
