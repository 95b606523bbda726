#include "runtime.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "interpose.h"
#include "pack.h"
#include "process.h"

// A library whose functions have been called. There can be several for a vendor: a wheel's own
// copy beside the system's, or another preloaded tool.
typedef struct Provider {
  struct Provider *next;
  Object object;
  Runtime *runtime;
} Provider;

static Provider *_Atomic providers[VENDOR_COUNT];
static Runtime without_functions[VENDOR_COUNT] = {{CUDA}, {HIP}};

// `real` may belong to another preloaded tool, which has only the functions that it wraps.
static void *find(void *library, const char *name) {
  if (!name) return NULL;
  void *found = find_symbol(library, name);
  if (!found) found = find_symbol(RTLD_NEXT, name);
  return found ? found : find_symbol(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
}

static Runtime *attach(enum Vendor vendor, void *real) {
  Runtime *runtime = is_own_code(real) ? NULL : allocate(sizeof *runtime);
  Provider *provider = runtime ? allocate(sizeof *provider) : NULL;
  if (!provider) return &without_functions[vendor];
  void *library = library_of(real);
  runtime->vendor = vendor;
#define FIND(member, cuda, hip, ...) runtime->member = find(library, vendor == CUDA ? cuda : hip);
  RUNTIME_FUNCTIONS(FIND)
  FIND(name_of, NULL, "hipKernelNameRef")
  runtime->path = object_at(runtime->version ? (void *)runtime->version : real).path;
  *provider = (Provider){providers[vendor], object_at(real), runtime};
  do {
    for (const Provider *other = provider->next; other; other = other->next)
      if (other->runtime->version == runtime->version) provider->runtime = other->runtime;
  } while (!atomic_compare_exchange_strong(&providers[vendor], &provider->next, provider));
  if (provider->runtime != runtime) free(runtime);
  return provider->runtime;
}

Runtime *runtime_of(enum Vendor vendor, void *real) {
  if (vendor == NO_VENDOR) return NULL;
  for (const Provider *provider = providers[vendor]; provider; provider = provider->next)
    if (holds(&provider->object, real)) return provider->runtime;
  return attach(vendor, real);
}

int major_release(const Runtime *runtime) {
  int version = 0;
  QUERY(runtime, version, &version);
  return version / (runtime->vendor == HIP ? 10000000 : 1000);
}

int current_device(const Runtime *runtime) {
  int device = 0;
  return ASK(runtime, current_device, &device) ? device : 0;
}

Handle current_context(const Runtime *runtime) {
  Handle context = 0;
  if (runtime->vendor == HIP) return WORD(runtime);
  return ASK(runtime, current_context, &context) ? context : 0;
}

void find_architecture(const Runtime *runtime, int device, char name[ARCHITECTURE_SIZE]) {
  enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, GCN_ARCH_NAME = 1160 };
  _Alignas(8) char properties[2048] = "";  // a hipDeviceProp_tR0600
  int major, minor;
  *name = 0;
  if (ASK(runtime, device_properties, properties, device))
    snprintf(name, ARCHITECTURE_SIZE, "%.255s", properties + GCN_ARCH_NAME);
  else if (ASK(runtime, device_attribute, &major, CAPABILITY_MAJOR, device) &&
           ASK(runtime, device_attribute, &minor, CAPABILITY_MINOR, device))
    sprintf(name, "sm_%d%d", major, minor);
}

void describe_runtime(Runtime *runtime) {
  unsigned generation = fork_generation + 1;
  int version = 0, devices = 0;
  if (!ASK(runtime, device_count, &devices)) return;
  if (atomic_exchange(&runtime->described, generation) == generation) return;
  QUERY(runtime, version, &version);
  char *path = runtime->path ? realpath(runtime->path, NULL) : NULL;
  Pack pack = pack_definition("runtime", 5);
  pack_text(&pack, runtime->vendor == CUDA ? "cuda" : "hip");
  pack_text(&pack, path);
  pack_number(&pack, version);
  pack_number(&pack, find_symbol(library_of(runtime->version), "softgpu_trace") != NULL);
  pack_array(&pack, devices);
  for (int device = 0; device < devices; device++) {
    char name[256] = "", architecture[ARCHITECTURE_SIZE];
    size_t memory = 0;
    QUERY(runtime, device_name, name, sizeof name - 1, device);
    QUERY(runtime, device_memory, &memory, device);
    pack_array(&pack, 3);
    pack_text(&pack, name);
    pack_number(&pack, memory);
    find_architecture(runtime, device, architecture);
    pack_text(&pack, architecture);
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
