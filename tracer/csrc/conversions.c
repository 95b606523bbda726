// The conversions of `spec/conversions.py` that need no kernel or module.
#include "pack.h"
#include "wrapper.h"

enum { MAX_ATTRIBUTES = 32, ATTRIBUTE_SIZE = 72, VALUE_OFFSET = 8 };

void convert_work_items(Call *call, uint64_t x, uint64_t y, uint64_t z) {
  uint64_t items[] = {x, y, z};
  for (int axis = 0; axis < 3; axis++) {
    uint64_t block = get(call, F_block_x + axis);
    set(call, F_grid_x + axis, block ? (items[axis] + block - 1) / block : 0);
  }
}

void convert_launch_events(Call *call, uint64_t start, uint64_t stop) {
  (void)call;
  if (start || stop) note("the events that a hipExt launch records are not in the trace");
}

// Only the bytes that the attribute uses, as the rest of the union is whatever the stack held.
static void copy_attribute(char *out, uint32_t id, uint64_t value) {
  size_t size = id < ATTRIBUTE_IDS && attribute_sizes[id] ? attribute_sizes[id] : 4;
  memset(out, 0, ATTRIBUTE_SIZE);
  memcpy(out, &id, sizeof id);
  memcpy(out + VALUE_OFFSET, AT(value), size);
}

void convert_attribute_list(Call *call, uint64_t list, uint64_t count) {
  char attributes[MAX_ATTRIBUTES][ATTRIBUTE_SIZE];
  size_t kept = 0;
  for (uint64_t at = list; list && at < list + count * ATTRIBUTE_SIZE; at += ATTRIBUTE_SIZE) {
    uint32_t id = load(at, 0, 4);
    if (kept == MAX_ATTRIBUTES) {
      note("only the first %d attributes of a launch are recorded", MAX_ATTRIBUTES);
      break;
    }
    if (id) copy_attribute(attributes[kept++], id, at + VALUE_OFFSET);
  }
  set_list(call, F_attributes, attributes, kept, ATTRIBUTE_SIZE);
}

void convert_attribute(Call *call, uint64_t id, uint64_t value) {
  char attribute[ATTRIBUTE_SIZE];
  if (!value) return;
  copy_attribute(attribute, id, value);
  set_list(call, F_attributes, attribute, 1, ATTRIBUTE_SIZE);
}

void convert_direction(Call *call, uint64_t direction) {
  enum { FROM_DEVICE = 2, TO_DEVICE = 1, DEVICE_TO_DEVICE = 3, WITHOUT_COMPUTE_UNITS = 1024 };
  if (direction == WITHOUT_COMPUTE_UNITS) direction = DEVICE_TO_DEVICE;
  int types[] = {HIP_MEMORY_TYPE_HOST, HIP_MEMORY_TYPE_DEVICE};
  bool is_stated = direction <= DEVICE_TO_DEVICE;
  set(call, F_source_type,
      is_stated ? types[!!(direction & FROM_DEVICE)] : HIP_MEMORY_TYPE_UNIFIED);
  set(call, F_destination_type, is_stated ? types[direction & TO_DEVICE] : HIP_MEMORY_TYPE_UNIFIED);
}

static void set_copy_side(Call *call, enum Field field, enum Field type, uint64_t host,
                       uint64_t device, uint64_t array) {
  uint64_t array_type =
      call->runtime->vendor == CUDA ? CUDA_MEMORY_TYPE_ARRAY : HIP_MEMORY_TYPE_ARRAY;
  if (array && !host && !device) set(call, type, array_type);
  bool is_host = get(call, type) == CUDA_MEMORY_TYPE_HOST && host;
  set(call, field, get(call, type) == array_type ? array : is_host ? host : device);
}

void convert_source(Call *call, uint64_t host, uint64_t device, uint64_t array) {
  set_copy_side(call, F_source, F_source_type, host, device, array);
}

void convert_destination(Call *call, uint64_t host, uint64_t device, uint64_t array) {
  set_copy_side(call, F_destination, F_destination_type, host, device, array);
}

static void find_global(Call *call, enum Field field, uint64_t symbol, uint64_t offset) {
  uint64_t address;
  if (ASK(call->runtime, symbol_address, &address, symbol)) set(call, field, address + offset);
}

void convert_source_symbol(Call *call, uint64_t symbol, uint64_t offset) {
  find_global(call, F_source, symbol, offset);
}

void convert_destination_symbol(Call *call, uint64_t symbol, uint64_t offset) {
  find_global(call, F_destination, symbol, offset);
}

void convert_text(Call *call, uint64_t text) {
  call->text = AT(text);
  if (text) set_list(call, F_text, call->text, strlen(call->text), 1);
}

void convert_exchanged_mode(Call *call, uint64_t mode) {
  set(call, F_capture_mode, load(mode, 0, 4));
}

void convert_volume(Call *call, uint64_t row_size, uint64_t rows, uint64_t planes) {
  set(call, F_size, row_size * rows * planes);
}

void convert_bodies(Call *call, uint64_t list) {
  set_list(call, F_bodies, AT(list), get(call, F_count), sizeof(Handle));
}
