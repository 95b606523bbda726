// Another preloaded tool, such as a limiter of GPU memory. It wraps a driver function and dlsym.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static void *real_dlsym(void *library, const char *name) {
  void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  return real(library, name);
}

int cuMemAlloc_v2(void *address, size_t size) {
  int (*real)(void *, size_t) = real_dlsym(RTLD_NEXT, "cuMemAlloc_v2");
  printf("tool=%zu ", size);
  return real(address, size);
}

void *dlsym(void *library, const char *name) {
  return strcmp(name, "cuMemAlloc_v2") ? real_dlsym(library, name) : (void *)cuMemAlloc_v2;
}
