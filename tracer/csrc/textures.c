#include "textures.h"

#include <stdlib.h>

#include "pages.h"

// The layouts of cuda.h. HIP's objects are only counted, and have no descriptions.
enum { ARRAY_RESOURCE = 0, LINEAR_RESOURCE = 2, PITCHED_RESOURCE = 3 };
typedef struct {
  uint32_t type;
  uint64_t memory;  // an array's handle, or a device address
  uint64_t rest[16];
} ResourceDescriptor;
typedef struct {
  uint64_t width, height, depth;
  uint32_t format, channels, flags, padding;
} ArrayDescriptor;
typedef struct {
  uint64_t x, y, z, level, type, host, device, array, reserved, pitch, height;
} CopySide;

typedef struct {
  Handle context, handle;
  bool is_surface, is_described, has_view;
  ResourceDescriptor resource;
  uint32_t sampling[26];
  uint64_t view[14];
  ArrayDescriptor array;
} Texture;

// An array's region gets an address that no machine uses, with room for 128 GiB.
static const uint64_t FIRST_ARRAY_ADDRESS = 1ull << 56, ARRAY_SPACING = 1ull << 37;

static Table textures;         // key_of to Texture
static Table array_addresses;  // by the array's handle
static uint64_t arrays_seen;

static uint64_t key_of(Handle context, Handle handle, bool is_surface) {
  return mix(context) ^ (2 * handle + is_surface);
}

#define EACH_TEXTURE(texture, reach)                                 \
  for (Handle own = current_context((reach)->runtime); own; own = 0) \
    EACH_ENTRY (entry, &textures)                                    \
      for (Texture *texture = AT(entry->value); texture && texture->context == own; texture = NULL)

// 0 for block-compressed and video formats, and for arrays whose memory the program maps itself.
static uint64_t element_size(const ArrayDescriptor *array) {
  enum { SPARSE = 0x40, DEFERRED_MAPPING = 0x80, UNORM_INT8X1 = 0xc0, SNORM_INT16X4 = 0xcb };
  static const uint8_t plain[] = {[0x01] = 1, [0x02] = 2, [0x03] = 4, [0x08] = 1,
                                  [0x09] = 2, [0x0a] = 4, [0x10] = 2, [0x20] = 4};
  static const uint8_t normalised[] = {1, 2, 4, 2, 4, 8};
  if (array->flags & (SPARSE | DEFERRED_MAPPING)) return 0;
  if (array->format < sizeof plain) return plain[array->format] * array->channels;
  if (array->format < UNORM_INT8X1 || array->format > SNORM_INT16X4) return 0;
  return normalised[(array->format - UNORM_INT8X1) % sizeof normalised];
}

static bool describe(const Runtime *runtime, Texture *texture) {
  Handle handle = texture->handle;
  if (texture->is_surface ? !ASK(runtime, surface_resource, &texture->resource, handle)
                          : !ASK(runtime, texture_resource, &texture->resource, handle) ||
                                !ASK(runtime, texture_sampling, texture->sampling, handle))
    return false;
  // Without a view the driver answers with zeros, which it does not accept as a view.
  texture->has_view = !texture->is_surface && ASK(runtime, texture_view, texture->view, handle) &&
                      hash_page(texture->view, sizeof texture->view);
  if (texture->resource.type != ARRAY_RESOURCE)
    return texture->resource.type == LINEAR_RESOURCE || texture->resource.type == PITCHED_RESOURCE;
  Handle array = texture->resource.memory;
  if (!ASK(runtime, array_descriptor, &texture->array, array) || !element_size(&texture->array))
    return false;
  if (!table_get(&array_addresses, array))
    table_put(&array_addresses, array,
              FIRST_ARRAY_ADDRESS + arrays_seen++ * ARRAY_SPACING % FIRST_ARRAY_ADDRESS);
  return true;
}

static bool is_of_a_surface(const Call *call) {
  enum Symbol symbol = call->slot->symbol;
  return symbol == S_cuSurfObjectCreate || symbol == S_cuSurfObjectDestroy ||
         symbol == S_hipCreateSurfaceObject || symbol == S_hipDestroySurfaceObject;
}

static bool reads_an_array(const Texture *texture) {
  return texture->is_described && texture->resource.type == ARRAY_RESOURCE;
}

// Before the call, since another thread can be given the same handle as soon as it is free.
void texture_before(Call *call) {
  if (call->operation == OP_create_texture) return;
  Handle handle = get(call, F_value), context = current_context(call->runtime);
  lock(SNAPSHOT_LOCK);
  if (call->operation == OP_destroy_texture) {
    free(AT(table_put(&textures, key_of(context, handle, is_of_a_surface(call)), 0)));
  } else if (table_get(&array_addresses, handle)) {
    table_put(&array_addresses, handle, 0);
    EACH_ENTRY (entry, &textures) {
      Texture *texture = AT(entry->value);
      if (reads_an_array(texture) && texture->resource.memory == handle)
        free(texture), entry->value = 0;
    }
  }
  unlock(SNAPSHOT_LOCK);
}

void texture_after(Call *call) {
  if (call->operation != OP_create_texture || call->result) return;
  Texture texture = {current_context(call->runtime), get(call, F_value), is_of_a_surface(call)};
  lock(SNAPSHOT_LOCK);
  texture.is_described = describe(call->runtime, &texture);
  uint64_t key = key_of(texture.context, texture.handle, texture.is_surface);
  free(AT(table_put(&textures, key, WORD(duplicate(&texture, sizeof texture)))));
  unlock(SNAPSHOT_LOCK);
}

bool any_textures(void) { return textures.used; }

void forget_textures(void) {
  EACH_ENTRY (entry, &textures) free(AT(entry->value));
  table_clear(&textures);
  table_clear(&array_addresses);
}

void mark_texture_memory(Reach *reach) {
  if (!any_textures()) return;
  EACH_TEXTURE (texture, reach)
    if (texture->is_described && !reads_an_array(texture))
      mark_word(reach, texture->resource.memory);
}

static bool download_array(const Runtime *runtime, const Texture *texture, Region *region) {
  enum { NON_BLOCKING = 1 };
  const ArrayDescriptor *array = &texture->array;
  uint64_t row = array->width * element_size(array);
  uint64_t height = array->height ? array->height : 1, depth = array->depth ? array->depth : 1;
  region->size = row * height * depth;
  region->copy = allocate(region->size);
  struct {
    CopySide from, to;
    uint64_t width, height, depth;
  } copy = {
      {.type = CUDA_MEMORY_TYPE_ARRAY, .array = texture->resource.memory},
      {.type = CUDA_MEMORY_TYPE_HOST, .host = WORD(region->copy), .pitch = row, .height = height},
      row,
      height,
      depth};
  Handle stream;
  if (!region->copy || !ASK(runtime, create_stream, &stream, NON_BLOCKING)) return false;
  bool is_copied = ASK(runtime, copy_3d, &copy, stream) && ASK(runtime, synchronize_stream, stream);
  QUERY(runtime, destroy_stream, stream);
  return is_copied;
}

static bool make_room_for_arrays(Reach *reach) {
  size_t count = reach->count + array_addresses.used;
  Region *regions = realloc(reach->regions, count * sizeof *regions);
  if (regions) reach->regions = regions;
  uint8_t *marks = realloc(reach->marks, count);
  if (marks) reach->marks = marks;
  uint64_t **hashes = realloc(reach->hashes, count * sizeof *hashes);
  if (hashes) reach->hashes = hashes;
  return regions && marks && hashes;
}

static bool add_array(Reach *reach, const Texture *texture, uint64_t address) {
  size_t index = reach->count++;
  Region *region = &reach->regions[index];
  *region = (Region){address, .kind = MEMORY_PINNED, .array = &texture->array};
  reach->marks[index] = true, reach->hashes[index] = NULL;
  if (!download_array(reach->runtime, texture, region)) return false;
  uint64_t *hashes = reach->hashes[index] = allocate(pages_in(region->size) * sizeof *hashes);
  for (uint64_t at = 0, left; hashes && at < region->size; at += PAGE_BYTES) {
    left = region->size - at;
    hashes[at / PAGE_BYTES] = hash_page(region->copy + at, left < PAGE_BYTES ? left : PAGE_BYTES);
  }
  return hashes;
}

bool add_arrays(Reach *reach) {
  if (!array_addresses.used) return true;
  Table added = {0};
  bool is_read = make_room_for_arrays(reach);
  EACH_TEXTURE (texture, reach) {
    if (!is_read || !reads_an_array(texture)) continue;
    uint64_t address = table_get(&array_addresses, texture->resource.memory);
    if (!table_put(&added, address, true)) is_read = add_array(reach, texture, address);
  }
  table_clear(&added);
  return is_read;
}

static void pack_texture(Pack *pack, const Texture *texture) {
  ResourceDescriptor resource = texture->resource;
  if (reads_an_array(texture)) resource.memory = table_get(&array_addresses, resource.memory);
  pack_array(pack, 5);
  pack_number(pack, texture->handle);
  pack_number(pack, texture->is_surface);
  pack_bytes(pack, &resource, texture->is_described ? sizeof resource : 0);
  pack_bytes(pack, texture->sampling, sizeof texture->sampling);
  pack_bytes(pack, texture->view, texture->has_view ? sizeof texture->view : 0);
}

void pack_arrays_and_textures(Pack *pack, const Reach *reach, bool has_kernels) {
  size_t array_count = 0, texture_count = 0;
  for (size_t index = 0; index < reach->count; index++)
    array_count += !!reach->regions[index].array;
  pack_array(pack, array_count);
  for (const Region *region = reach->regions; region < reach->regions + reach->count; region++) {
    if (!region->array) continue;
    pack_array(pack, 2);
    pack_number(pack, region->address);
    pack_bytes(pack, region->array, sizeof(ArrayDescriptor));
  }
  if (!has_kernels) return pack_array(pack, 0);
  EACH_TEXTURE (texture, reach) texture_count++;
  pack_array(pack, texture_count);
  EACH_TEXTURE (texture, reach) pack_texture(pack, texture);
}
