// The modules and libraries that the program has loaded. Their records are never freed, since
// kernels and nodes point to them.
#pragma once
#include "images.h"

typedef struct {
  uint32_t offset, size;
} Parameter;

typedef struct {
  uint32_t count;
  Parameter parameters[];
} Layout;

// What is read from a module's code.
typedef struct {
  Span image;  // only with --memory
  bool is_copy;
  Table layouts;  // only on HIP: the hash of a kernel's name to its Layout
} Code;

typedef struct {
  uint64_t host, size;
  bool is_managed;
} Variable;

typedef struct Module {
  uint32_t number;
  Handle handle;
  bool is_library, is_registered;
  atomic_bool is_stored, is_unloaded, globals_listed;
  Code *_Atomic code;
  const char *fat_binary;  // the program's own, of a registered module
  Table variables;         // the hash of a name to its Variable, under KERNELS_LOCK
} Module;

Module *add_module(Handle handle);
Module *find_module(Handle handle);
void unload_module(Module *module);
// NULL if the module's code does not say.
const Layout *find_layout(const Runtime *runtime, Module *module, const char *name);
// Writes its code to the journal, once.
void store_image(Module *module);

// fat_binaries.c
bool find_registered_variable(const Runtime *runtime, const Module *module, const char *name,
                              uint64_t *address, size_t *size);
