// Linked to no runtime. Opens each library as Python would, and allocates 1, 2, … bytes through it.
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **libraries) {
  for (int index = 1; index < count; index++) {
    void *library = dlopen(libraries[index], RTLD_NOW | RTLD_LOCAL), *address;
    if (!library) return puts(dlerror()), 1;
    int (*work)(size_t) = dlsym(library, "work");
    int (*allocate)(void **, size_t) = work ? NULL : dlsym(library, "hipMalloc");
    printf("%d ", work ? work(index) : allocate(&address, index));
  }
  return 0;
}
