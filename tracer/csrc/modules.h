// The modules and libraries that the program has loaded. Their records are never freed, since
// kernels and nodes point to them.
#pragma once
#include "call.h"

typedef struct Module {
  uint32_t number;
  Handle handle;
  bool is_library, is_copy;
  atomic_bool is_stored, is_unloaded, globals_listed;
  const char *image;  // only with --memory
  size_t image_size;
} Module;

Module *find_module(Handle handle);
// Writes its code to the journal, once.
void store_image(Module *module);

// cuda_image.c
// The cubin, fatbin or PTX that `image` is or wraps.
const char *unwrap_cuda_image(const char *image, size_t *size);
// Visits each name that may be a device global's. A name can come more than once.
void each_cuda_global(const char *image, size_t size, void (*visit)(const char *, void *),
                      void *state);

// decompress.c: with the system's own library, so false where that is missing.
enum Compression { LZ4, ZSTD };
bool decompress(enum Compression how, const void *data, size_t size, void *out, size_t out_size);
