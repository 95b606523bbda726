#include "value_driver.h"

#include <sys/mman.h>

#include "interpose.h"
#include "pack.h"

enum { SPARE_BYTES = 512 << 20 };  // of the GPU's memory, left for the program

ValueDriver driver;

bool load_value_driver(const Runtime *runtime) {
  static _Atomic(const Runtime *) loaded, refused;
  if (runtime == loaded || runtime == refused) return runtime == loaded;
  bool is_whole = runtime->vendor == CUDA && runtime->launch;
  if (is_whole) driver.library = library_of(runtime->version);
#define FIND(name, ...) is_whole = is_whole && (driver.name = find_symbol(driver.library, #name));
  VALUE_FUNCTIONS(FIND)
  *(is_whole ? &loaded : &refused) = runtime;
  if (!is_whole && chosen.values) note("--values needs an NVIDIA driver for CUDA 12.4 or later");
  return is_whole;
}

bool has_spare_memory(uint64_t size) {
  size_t available, total;
  return !driver.cuMemGetInfo_v2(&available, &total) && available >= size + SPARE_BYTES;
}

void *pinned_memory(size_t size, uint64_t *device_address) {
  enum { PORTABLE_AND_MAPPED = 3 };
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return NULL;
  madvise(memory, size, MADV_DONTFORK);
  if (!driver.cuMemHostRegister_v2(memory, size, PORTABLE_AND_MAPPED) &&
      !driver.cuMemHostGetDevicePointer_v2(device_address, memory, 0))
    return memory;
  return munmap(memory, size), NULL;
}
