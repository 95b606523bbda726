#include "runtime.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "interpose.h"
#include "pack.h"
#include "process.h"

static Runtime *_Atomic runtimes[VENDOR_COUNT];
static Runtime without_functions[VENDOR_COUNT] = {{CUDA}, {HIP}};

// `real` may belong to another preloaded tool, which has only the functions that it wraps.
static void *find(void *library, const char *name) {
  if (!name) return NULL;
  void *found = find_symbol(library, name);
  if (!found) found = find_symbol(RTLD_NEXT, name);
  return found ? found : find_symbol(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
}

static Runtime *attach(enum Vendor vendor, void *real) {
  Runtime *runtime = is_own_code(real) ? NULL : allocate(sizeof *runtime), *earlier = NULL;
  if (!runtime) return &without_functions[vendor];
  void *library = library_of(real);
  runtime->vendor = vendor;
#define FIND(member, cuda, hip, ...) runtime->member = find(library, vendor == CUDA ? cuda : hip);
  RUNTIME_FUNCTIONS(FIND)
  runtime->path = path_of(runtime->version ? (void *)runtime->version : real);
  if (atomic_compare_exchange_strong(&runtimes[vendor], &earlier, runtime)) return runtime;
  free(runtime);
  return earlier;
}

Runtime *runtime_of(enum Vendor vendor, void *real) {
  if (vendor == NO_VENDOR) return NULL;
  Runtime *runtime = runtimes[vendor];
  return runtime ? runtime : attach(vendor, real);
}

static void pack_architecture(Pack *pack, const Runtime *runtime, int device) {
  enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, GCN_ARCH_NAME = 1160 };
  _Alignas(8) char properties[2048] = "";  // a hipDeviceProp_tR0600
  char *name = properties + GCN_ARCH_NAME;
  int major, minor;
  if (!ASK(runtime, device_properties, properties, device) &&
      ASK(runtime, device_attribute, &major, CAPABILITY_MAJOR, device) &&
      ASK(runtime, device_attribute, &minor, CAPABILITY_MINOR, device))
    sprintf(name, "sm_%d%d", major, minor);
  pack_text(pack, name);
}

void describe_runtime(Runtime *runtime) {
  unsigned generation = fork_generation + 1;
  int version = 0, devices = 0;
  if (runtime->described == generation || !ASK(runtime, device_count, &devices)) return;
  if (atomic_exchange(&runtime->described, generation) == generation) return;
  if (runtime->version) runtime->version(&version);
  char *path = runtime->path ? realpath(runtime->path, NULL) : NULL;
  Pack pack = pack_definition("runtime", 5);
  pack_text(&pack, runtime->vendor == CUDA ? "cuda" : "hip");
  pack_text(&pack, path);
  pack_number(&pack, version);
  pack_number(&pack, find_symbol(library_of(runtime->version), "softgpu_trace") != NULL);
  pack_array(&pack, devices);
  for (int device = 0; device < devices; device++) {
    char name[256] = "";
    size_t memory = 0;
    if (runtime->device_name) runtime->device_name(name, sizeof name - 1, device);
    if (runtime->device_memory) runtime->device_memory(&memory, device);
    pack_array(&pack, 3);
    pack_text(&pack, name);
    pack_number(&pack, memory);
    pack_architecture(&pack, runtime, device);
  }
  pack_finish(&pack);
  free(path);
}

Handle *list_nodes(const Runtime *runtime, Handle graph, size_t *count) {
  *count = 0;
  Handle *nodes = NULL;
  if (ASK(runtime, graph_nodes, graph, NULL, count) && *count)
    nodes = allocate(*count * sizeof *nodes);
  if (!nodes || !ASK(runtime, graph_nodes, graph, nodes, count)) *count = 0;
  return nodes;
}
