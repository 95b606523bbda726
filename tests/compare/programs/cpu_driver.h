// A kernel of the CPU driver: a host function that takes its arguments as one struct.
#pragma once
#include <cuda.h>

#include <vector>

struct CUfunc_st {
  const char *name;
  std::vector<size_t> argument_sizes;
  void (*run)(const void *arguments, unsigned blocks);
};
