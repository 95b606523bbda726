// hipcc's programs register their device code as they load, and then name kernels and variables by
// host addresses. A framework registers tens of thousands, so nothing is read until it is used.
#include "kernels.h"
#include "wrapper.h"

// __hipRegisterFatBinary(wrapper), where the wrapper is a magic number, a version and the code
void register_fat_binary(const Watched *watched) {
  enum { HIP_FAT_MAGIC = 0x48495046 };
  uint64_t wrapper = watched->arguments[0];
  Module *module = watched->result ? add_module(watched->result) : NULL;
  if (!module) return;
  module->is_registered = true;
  if (load(wrapper, 0, 4) == HIP_FAT_MAGIC) module->fat_binary = AT(load(wrapper, 8, 8));
}

void unregister_fat_binary(const Watched *watched) {
  unload_module(find_module(watched->arguments[0]));
}

// __hipRegisterFunction(module, host stub, name, name, …). HIP keeps a stub's first registration.
void register_function(const Watched *watched) {
  Handle stub = watched->arguments[1];
  if (!is_named(stub))
    name_kernel(stub, AT(watched->arguments[3]), find_module(watched->arguments[0]), false);
}

static void add_variable(Handle handle, const char *name, Variable variable) {
  Module *module = settings()->memory && name ? find_module(handle) : NULL;
  if (!module) return;
  lock(KERNELS_LOCK);
  table_put(&module->variables, hash_name(name), WORD(duplicate(&variable, sizeof variable)));
  unlock(KERNELS_LOCK);
}

// __hipRegisterVar(module, host shadow, name, name, is external, size, …)
void register_variable(const Watched *watched) {
  const uint64_t *given = watched->arguments;
  add_variable(given[0], AT(given[2]), (Variable){given[1], given[5]});
}

// __hipRegisterManagedVar(module, pointer to set, first value, name, size, alignment)
void register_managed_variable(const Watched *watched) {
  const uint64_t *given = watched->arguments;
  add_variable(given[0], AT(given[3]), (Variable){given[1], given[4], .is_managed = true});
}

bool find_registered_variable(const Runtime *runtime, const Module *module, const char *name,
                              uint64_t *address, size_t *size) {
  lock(KERNELS_LOCK);
  const Variable *variable = AT(table_get(&module->variables, hash_name(name)));
  unlock(KERNELS_LOCK);
  if (!variable) return false;
  *size = variable->size;
  if (variable->is_managed) return (*address = load(variable->host, 0, 8));
  return ASK(runtime, symbol_address, address, variable->host);
}
