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

// With a zero byte after it, as PTX needs.
static char *read_file(const char *path, size_t *size) {
  struct stat status;
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return NULL;
  char *content = fstat(file, &status) ? NULL : allocate(status.st_size + 1);
  ssize_t got = content ? read(file, content, status.st_size) : -1;
  close(file);
  *size = got + 1;
  return got >= 0 ? content : (free(content), NULL);
}

static void keep_image(Module *module, const char *image, const char *path) {
  if (path) {
    module->image = read_file(path, &module->image_size);
    module->is_copy = true;
  } else if (image) {
    image = unwrap_cuda_image(image, &module->image_size);
    // The program may free a buffer as soon as it is loaded, but a library's own data stays.
    module->is_copy = !path_of(image);
    module->image = module->is_copy ? duplicate(image, module->image_size) : image;
  }
}

void convert_image(Call *call, uint64_t image, uint64_t path) {
  static atomic_uint last_number;
  Module *module = allocate(sizeof *module);
  if (!module) return;
  module->number = ++last_number;
  module->handle = get(call, F_module);
  module->is_library = strstr(symbols[call->slot->symbol].name, "Library");
  if (settings()->memory && call->runtime->vendor == CUDA) keep_image(module, AT(image), AT(path));
  name_module(module->handle, module);
}

void store_image(Module *module) {
  if (!module->image || atomic_exchange(&module->is_stored, true)) return;
  uint64_t offset = journal_store(module->image, module->image_size);
  Pack pack = pack_definition("image", 3);
  pack_number(&pack, module->number);
  pack_number(&pack, offset);
  pack_number(&pack, module->image_size);
  pack_finish(&pack);
}

static void unload(Module *module) {
  lock(SNAPSHOT_LOCK);
  module->is_unloaded = true;
  if (module->is_copy) free((void *)module->image);
  module->image = NULL;
  remove_globals(module);
  unlock(SNAPSHOT_LOCK);
  forget_cached_kernels();
}

void module_before(Call *call) {
  Module *module = call->operation == OP_unload_module ? find_module(get(call, F_module)) : NULL;
  if (module) unload(module);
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
