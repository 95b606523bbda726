// What a function handle stands for: a name, a module and an argument layout.
#pragma once
#include "modules.h"

typedef struct Kernel {
  uint32_t number;
  unsigned generation;  // the fork generation whose journal defines it
  const char *name;
  Module *module;
  Handle handle;  // the first that it had
  bool has_layout;
  uint32_t argument_size, parameter_count;
  Parameter parameters[];
} Kernel;

void name_kernel(Handle handle, const char *name, Module *module, bool is_library_kernel);
bool is_named(Handle handle);
void alias_kernel(Handle handle, Handle known);
// Handles can be reused after a module is unloaded.
void forget_cached_kernels(void);
