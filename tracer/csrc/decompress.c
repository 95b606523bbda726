#include <dlfcn.h>

#include "images.h"
#include "interpose.h"

static void *function_in(const char *path, const char *name) {
  void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  if (!library) dlerror();
  return library ? find_symbol(library, name) : NULL;
}

static bool with_zstd(const void *data, size_t size, void *out, size_t out_size) {
  size_t (*measure)(const void *, size_t) =
      function_in("libzstd.so.1", "ZSTD_findFrameCompressedSize");
  size_t (*zstd)(void *, size_t, const void *, size_t) =
      function_in("libzstd.so.1", "ZSTD_decompress");
  if (!measure || !zstd) return false;
  size_t frame_size = measure(data, size);
  return frame_size <= size && zstd(out, out_size, data, frame_size) == out_size;
}

bool decompress(enum Compression how, const void *data, size_t size, void *out, size_t out_size) {
  if (how == ZSTD) return with_zstd(data, size, out, out_size);
  if (how == LZ4) {
    int (*lz4)(const void *, void *, int, int) = function_in("liblz4.so.1", "LZ4_decompress_safe");
    return lz4 && lz4(data, out, size, out_size) == (int)out_size;
  }
  int (*zlib)(void *, size_t *, const void *, size_t) = function_in("libz.so.1", "uncompress");
  size_t written = out_size;
  return zlib && !zlib(out, &written, data, size) && written == out_size;
}
