#include "objects.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "process.h"

__attribute__((visibility("hidden"))) extern const char __ehdr_start[], __etext[];

bool is_own_code(const void *address) {
  return (const char *)address >= __ehdr_start && (const char *)address < __etext;
}

// A fork in the middle would leave the child with the dynamic linker's list locked for good.
static void each_object(int (*visit)(struct dl_phdr_info *, size_t, void *), void *state) {
  lock_to_read(OBJECTS_LOCK);
  dl_iterate_phdr(visit, state);
  unlock_after_reading(OBJECTS_LOCK);
}

// Before GCC 12 and glibc 2.35, the unwinder walks that list too.
void each_frame(_Unwind_Trace_Fn visit, void *state) {
  lock_to_read(OBJECTS_LOCK);
  _Unwind_Backtrace(visit, state);
  unlock_after_reading(OBJECTS_LOCK);
}

static void find_build_id(const struct dl_phdr_info *object, Object *found) {
  for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
       part++) {
    // Notes with another alignment have another layout, and hold no build id.
    if (part->p_type != PT_NOTE || part->p_align != 4) continue;
    const char *at = AT(object->dlpi_addr + part->p_vaddr), *end = at + part->p_filesz;
    while (at + sizeof(ElfW(Nhdr)) <= end) {
      const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)at;
      const char *name = (const char *)(note + 1), *content = name + (note->n_namesz + 3ul) / 4 * 4;
      at = content + (note->n_descsz + 3ul) / 4 * 4;
      if (at <= end && note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 && !strcmp(name, "GNU"))
        found->build_id = content, found->build_id_size = note->n_descsz;
    }
  }
}

static int locate(struct dl_phdr_info *object, size_t size, void *state) {
  (void)size;
  Object *found = state;
  uintptr_t start = UINTPTR_MAX, end = 0, address = found->start - object->dlpi_addr;
  size_t thread_data_size = 0;
  bool is_inside = false;
  for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
       part++) {
    if (part->p_type == PT_TLS) thread_data_size = part->p_memsz;
    if (part->p_type != PT_LOAD) continue;
    is_inside |= address - part->p_vaddr < part->p_memsz;
    if (part->p_vaddr < start) start = part->p_vaddr;
    if (part->p_vaddr + part->p_memsz > end) end = part->p_vaddr + part->p_memsz;
  }
  if (!is_inside) return false;
  *found = (Object){object->dlpi_addr + start, end - start,           object->dlpi_addr,
                    object->dlpi_name,         object->dlpi_tls_data, thread_data_size};
  find_build_id(object, found);
  return true;
}

Object object_at(const void *address) {
  Object found = {(uintptr_t)address, 1};
  each_object(locate, &found);
  return found;
}

static int list_path(struct dl_phdr_info *object, size_t size, void *paths) {
  (void)size;
  pack_raw(paths, object->dlpi_name, strlen(object->dlpi_name) + 1);
  return 0;
}

Pack loaded_paths(void) {
  Pack paths = {0};
  each_object(list_path, &paths);
  return paths;
}

void *library_of(const void *address) {
  const char *path = object_at(address).path;
  void *library = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (!library) dlerror();
  return library;
}
