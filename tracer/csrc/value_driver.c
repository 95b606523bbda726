#include "value_driver.h"

#include "interpose.h"
#include "pack.h"

ValueDriver driver;

bool load_value_driver(const Runtime *runtime) {
  static _Atomic(const Runtime *) loaded, refused;
  if (runtime == loaded || runtime == refused) return runtime == loaded;
  bool is_whole = runtime->vendor == CUDA && runtime->launch;
  if (is_whole) driver.library = library_of(runtime->version);
#define FIND(name, ...) is_whole = is_whole && (driver.name = find_symbol(driver.library, #name));
  VALUE_FUNCTIONS(FIND)
  *(is_whole ? &loaded : &refused) = runtime;
  if (!is_whole) note("--values needs an NVIDIA driver for CUDA 12.4 or later");
  return is_whole;
}
