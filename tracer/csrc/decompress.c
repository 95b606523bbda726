#include <dlfcn.h>

#include "interpose.h"
#include "modules.h"

static void *function_in(const char *path, const char *name) {
  void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  if (!library) dlerror();
  return library ? find_symbol(library, name) : NULL;
}

bool decompress(enum Compression how, const void *data, size_t size, void *out, size_t out_size) {
  if (how == LZ4) {
    int (*lz4)(const void *, void *, int, int) = function_in("liblz4.so.1", "LZ4_decompress_safe");
    return lz4 && lz4(data, out, size, out_size) == (int)out_size;
  }
  size_t (*zstd)(void *, size_t, const void *, size_t) =
      function_in("libzstd.so.1", "ZSTD_decompress");
  return zstd && zstd(out, out_size, data, size) == out_size;
}
