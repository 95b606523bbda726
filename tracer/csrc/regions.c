#include "regions.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "kernels.h"
#include "pack.h"
#include "snapshot.h"
#include "textures.h"
#include "trigger.h"
#include "wrapper.h"

static const uint64_t EVERY_DEVICE = ~0ull;

_Atomic uint64_t regions_version;
static Pack list;
static Table multicast_objects;
#define REGIONS ((Region *)list.bytes)
#define REGION_COUNT (list.size / sizeof(Region))

size_t region_from(const Region *regions, size_t count, uint64_t address) {
  size_t low = 0;
  while (low < count) {
    size_t middle = (low + count) / 2;
    if (regions[middle].address + regions[middle].size <= address)
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

// Goes through the regions that overlap a range. Needs REGIONS_LOCK.
#define EACH_REGION(region, start, length)                                                    \
  for (Region *region = REGIONS ? REGIONS + region_from(REGIONS, REGION_COUNT, start) : NULL; \
       region && region < REGIONS + REGION_COUNT && region->address < (start) + (length);     \
       region++)

static void replace_regions(Region *first, size_t removed, const Region *added) {
  Region *rest = first + removed;
  memmove(first + !!added, rest, (char *)(REGIONS + REGION_COUNT) - (char *)rest);
  if (added) *first = *added;
  list.size += (!!added - removed) * sizeof(Region);
  regions_version++;
}

void mark_as_pool(uint64_t address) {
  lock(REGIONS_LOCK);
  EACH_REGION (region, address, 1) region->is_pool = true;
  unlock(REGIONS_LOCK);
}

void add_region(Region added) {
  if (!added.size) return;
  lock(REGIONS_LOCK);
  size_t overlapped = 0, size = list.size;
  EACH_REGION (region, added.address, added.size) overlapped++;
  pack_raw(&list, &added, sizeof added);
  if (list.size > size) {
    list.size = size;
    replace_regions(REGIONS + region_from(REGIONS, REGION_COUNT, added.address), overlapped,
                    &added);
  }
  unlock(REGIONS_LOCK);
}

void remove_regions(Range range, enum MemoryKind kind) {
  lock(REGIONS_LOCK);
  EACH_REGION (region, range.address, range.size)
    if (region->kind == kind) replace_regions(region--, 1, NULL);
  unlock(REGIONS_LOCK);
}

uint64_t device_bit(uint64_t device) { return 1ull << (device & 63); }

void add_global(const Runtime *runtime, Module *module, const char *symbol, uint64_t address,
                uint64_t size) {
  if (!module || !symbol) return;
  lock(REGIONS_LOCK);
  bool is_known = false;
  EACH_REGION (region, address, 1) is_known = region->module == module;
  unlock(REGIONS_LOCK);
  if (!is_known)
    add_region((Region){address, size, MEMORY_NONE, EVERY_DEVICE, current_context(runtime),
                        .module = module, .symbol = strdup(symbol)});
}

void remove_globals(const Module *module) {
  lock(REGIONS_LOCK);
  for (size_t index = REGION_COUNT; index--;)
    if (REGIONS[index].module == module) replace_regions(REGIONS + index, 1, NULL);
  unlock(REGIONS_LOCK);
}

// A mapping can be read only once a device has been given access to it.
static void apply_access(const Call *call) {
  enum { DESCRIPTOR_SIZE = 12, ON_DEVICE = 1 };
  size_t size;
  uint64_t list_start = WORD(get_list(call, F_access, &size));
  lock(REGIONS_LOCK);
  EACH_REGION (region, get(call, F_address), get(call, F_size)) {
    for (uint64_t at = list_start; at < list_start + size; at += DESCRIPTOR_SIZE) {
      uint64_t device = load(at, 0, 4) == ON_DEVICE ? device_bit(load(at, 4, 4)) : 0;
      region->devices = load(at, 8, 4) ? region->devices | device : region->devices & ~device;
    }
  }
  regions_version++;
  unlock(REGIONS_LOCK);
}

// Ordinary loads from a multicast mapping are undefined.
static bool is_multicast(Handle physical) {
  lock(REGIONS_LOCK);
  bool found = table_get(&multicast_objects, physical);
  unlock(REGIONS_LOCK);
  return found;
}

void physical_after(Call *call) {
  lock(REGIONS_LOCK);
  table_put(&multicast_objects, get(call, F_physical), call->slot->symbol == S_cuMulticastCreate);
  unlock(REGIONS_LOCK);
}

void allocation_after(Call *call) {
  enum { DEVICE_REGISTERS = 4 };
  if (call->result) return;
  if (call->operation == OP_set_access) return apply_access(call);
  Region region = {get(call, F_address), get(call, F_size), operations[call->operation].allocates};
  uint64_t base;
  size_t size;
  if (call->operation == OP_allocate_pitched)
    region.size = get(call, F_pitch) * get(call, F_height);
  if (region.kind == MEMORY_SHARED &&
      ASK(call->runtime, address_range, &base, &size, region.address))
    region.size = base + size - region.address;
  int device = current_device(call->runtime);
  set(call, F_size, region.size);
  set(call, F_device, device);
  // A captured allocation has an address, but memory only while its graph runs.
  if (get(call, F_capture)) return;
  if (region.kind != MEMORY_PINNED && !settings()->memory && !settings()->values) return;
  if (call->operation == OP_register_host && get(call, F_flags) & DEVICE_REGISTERS) return;
  if (region.kind == MEMORY_MAPPED && is_multicast(get(call, F_physical))) return;
  region.is_borrowed = call->operation == OP_register_host;
  bool is_everywhere = region.kind == MEMORY_PINNED || region.kind == MEMORY_MANAGED;
  region.devices = is_everywhere                  ? EVERY_DEVICE
                   : region.kind == MEMORY_MAPPED ? 0
                                                  : device_bit(device);
  if (region.kind == MEMORY_DEVICE || region.kind == MEMORY_SHARED)
    region.context = current_context(call->runtime);
  add_region(region);
}

static uint64_t freed_size(const Call *call) { return get(call, F_size) ? get(call, F_size) : 1; }

void wait_for_snapshot(void) {
  lock(SNAPSHOT_LOCK);
  unlock(SNAPSHOT_LOCK);
}

// A captured free happens when its graph runs.
void release_before(Call *call) {
  if (get(call, F_capture)) return;
  lock(SNAPSHOT_LOCK);
  lock(REGIONS_LOCK);
  EACH_REGION (region, get(call, F_address), freed_size(call)) region->is_leaving = true;
  regions_version++;
  unlock(REGIONS_LOCK);
  unlock(SNAPSHOT_LOCK);
}

void release_after(Call *call) {
  if (get(call, F_capture)) return;
  lock(REGIONS_LOCK);
  // Another thread may have been given the address already, and its region is not leaving.
  EACH_REGION (region, get(call, F_address), freed_size(call)) {
    if (call->result) region->is_leaving = false;
    if (region->is_leaving) replace_regions(region--, 1, NULL);
  }
  unlock(REGIONS_LOCK);
}

// Which memory goes with the context is not certain, so none that was alive is read again.
void device_reset_before(Call *call) {
  (void)call;
  lock(SNAPSHOT_LOCK);
  lock(REGIONS_LOCK);
  list.size = 0;
  unlock(REGIONS_LOCK);
  forget_scanners();
  forget_textures();
  forget_watches();
  unlock(SNAPSHOT_LOCK);
}

void device_reset_after(Call *call) {
  (void)call;
  forget_cached_kernels();
}

Region *readable_regions(const Runtime *runtime, size_t *count) {
  uint64_t device = device_bit(current_device(runtime));
  Handle context = current_context(runtime);
  lock(REGIONS_LOCK);
  Region *readable = allocate(list.size);
  *count = 0;
  for (size_t index = 0; readable && index < REGION_COUNT; index++) {
    const Region *region = REGIONS + index;
    if (region->is_leaving || !(region->devices & device)) continue;
    if (region->context && region->context != context) continue;
    Region *last = *count ? &readable[*count - 1] : NULL;
    if (last && last->kind == MEMORY_MAPPED && region->kind == MEMORY_MAPPED &&
        last->address + last->size == region->address)
      last->size += region->size, last->is_pool |= region->is_pool;
    else
      readable[(*count)++] = *region;
  }
  unlock(REGIONS_LOCK);
  return readable;
}

const Region *pinned_region(uint64_t address, uint64_t size) {
  EACH_REGION (region, address, 1)
    if (region->kind == MEMORY_PINNED && !region->is_leaving &&
        size <= region->address + region->size - address)
      return region;
  return NULL;
}

bool is_pinned(uint64_t address, uint64_t size) {
  lock_to_read(REGIONS_LOCK);
  bool found = pinned_region(address, size);
  unlock_after_reading(REGIONS_LOCK);
  return found;
}

bool is_in_a_region(uint64_t address) {
  EACH_REGION (region, address, 1) return true;
  return false;
}

bool overlaps_a_region(Range range) {
  bool overlaps = false;
  lock_to_read(REGIONS_LOCK);
  EACH_REGION (region, range.address, range.size) overlaps = true;
  unlock_after_reading(REGIONS_LOCK);
  return overlaps;
}

// For a sandbox or an emulator without process_vm_readv. The kernel checks what `write` is given.
static bool read_through_pipe(uint64_t address, size_t size, char *space) {
  WITHOUT_CANCELLATION;
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK)) return false;
  size_t done = 0;
  for (ssize_t count; done < size; done += count) {
    count = write(ends[1], AT(address + done), size - done);
    if (count <= 0 || read(ends[0], space + done, count) != count) break;
  }
  close(ends[0]), close(ends[1]);
  return done == size;
}

bool read_if_mapped(uint64_t address, size_t size, char *space) {
  ssize_t count = process_vm_readv(getpid(), &(struct iovec){space, size}, 1,
                                   &(struct iovec){AT(address), size}, 1, 0);
  if (count >= 0 || errno == EFAULT) return count == (ssize_t)size;
  return read_through_pipe(address, size, space);
}

const char *read_pinned(const Region *region, uint64_t address, size_t size, char *space) {
  if (region->copy) return region->copy + (address - region->address);
  if (!region->is_borrowed) return AT(address);
  return read_if_mapped(address, size, space) ? space : NULL;
}
