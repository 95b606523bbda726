#include "modules.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels.h"
#include "pack.h"
#include "regions.h"
#include "wrapper.h"

static Table modules;

Module *find_module(Handle handle) {
  lock(KERNELS_LOCK);
  Module *module = AT(table_get(&modules, handle));
  unlock(KERNELS_LOCK);
  return module;
}

static void name_module(Handle handle, Module *module) {
  lock(KERNELS_LOCK);
  table_put(&modules, handle, WORD(module));
  unlock(KERNELS_LOCK);
}

Module *add_module(Handle handle) {
  static atomic_uint last_number;
  Module *module = allocate(sizeof *module);
  if (!module) return NULL;
  module->number = ++last_number;
  module->handle = handle;
  name_module(handle, module);
  return module;
}

// With a zero byte after it, as PTX needs.
static Span read_file(const char *path) {
  WITHOUT_CANCELLATION;
  struct stat status;
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return (Span){0};
  char *content = fstat(file, &status) ? NULL : allocate(status.st_size + 1);
  ssize_t got = content ? read(file, content, status.st_size) : -1;
  close(file);
  return got >= 0 ? (Span){content, got + 1} : (free(content), (Span){0});
}

static void keep_image(Code *code, Span image) {
  if (!settings()->memory || !image.start) return;
  // The program may free a buffer as soon as it is loaded, but a library's own data stays.
  code->is_copy = !object_at(image.start).path;
  if (code->is_copy) image.start = duplicate(image.start, image.size);
  code->image = image;
}

static Code *read_code(const Runtime *runtime, const char *start, const char *path) {
  // No image states its length in one place, and the runtime has just read it whole.
  const size_t UNKNOWN_SIZE = (size_t)1 << 40;
  if (runtime->vendor == CUDA && !settings()->memory) return NULL;
  Span image = path ? read_file(path) : (Span){start, UNKNOWN_SIZE};
  char *file = path ? (char *)image.start : NULL, *unpacked = NULL;
  Code *code = image.start ? allocate(sizeof *code) : NULL;
  if (code && runtime->vendor == HIP) {
    image = find_code_object(runtime, image, &unpacked);
    read_layouts(image, &code->layouts);
  } else if (code && !path) {
    image.start = unwrap_cuda_image(start, &image.size);
  }
  if (code) keep_image(code, image);
  free(unpacked);
  free(file);
  return code;
}

static void free_code(Code *code) {
  if (!code) return;
  if (code->is_copy) free((void *)code->image.start);
  EACH_ENTRY (entry, &code->layouts) free(AT(entry->value));
  table_clear(&code->layouts);
  free(code);
}

void convert_image(Call *call, uint64_t image, uint64_t path) {
  Module *module = add_module(get(call, F_module));
  if (!module) return;
  module->is_library = strstr(symbols[call->slot->symbol].name, "Library");
  module->code = read_code(call->runtime, AT(image), AT(path));
}

const Layout *find_layout(const Runtime *runtime, Module *module, const char *name) {
  if (!module) return NULL;
  if (!module->code && module->fat_binary) {
    Code *code = read_code(runtime, module->fat_binary, NULL), *earlier = NULL;
    if (!atomic_compare_exchange_strong(&module->code, &earlier, code)) free_code(code);
  }
  const Code *code = module->code;
  return code ? AT(table_get(&code->layouts, hash_name(name))) : NULL;
}

void store_image(Module *module) {
  const Code *code = module->code;
  if (!code || !code->image.start || atomic_exchange(&module->is_stored, true)) return;
  uint64_t offset = journal_store(code->image.start, code->image.size);
  Pack pack = pack_definition("image", 3);
  pack_number(&pack, module->number);
  pack_number(&pack, offset);
  pack_number(&pack, code->image.size);
  pack_finish(&pack);
}

void unload_module(Module *module) {
  if (!module) return;
  lock(SNAPSHOT_LOCK);
  module->is_unloaded = true;
  free_code(atomic_exchange(&module->code, NULL));
  remove_globals(module);
  unlock(SNAPSHOT_LOCK);
  forget_cached_kernels();
}

void module_before(Call *call) {
  if (call->operation == OP_unload_module) unload_module(find_module(get(call, F_module)));
}

void module_after(Call *call) {
  if (call->result) return;
  if (call->operation == OP_get_library_module)
    name_module(get(call, F_module), find_module(get(call, F_library)));
  if (call->operation == OP_get_kernel_function)
    alias_kernel(get(call, F_value), get(call, F_source));
  if (call->operation == OP_get_kernel) {
    bool is_library_kernel = strstr(symbols[call->slot->symbol].name, "Library");
    name_kernel(get(call, F_value), call->text, find_module(get(call, F_module)),
                is_library_kernel);
  }
  if (call->operation == OP_get_global && settings()->memory)
    add_global(call->runtime, find_module(get(call, F_module)), call->text, get(call, F_address),
               get(call, F_size));
}
