// What the generated wrappers call.
#pragma once
#include "call.h"
#include "interpose.h"
#include "locals.h"

// Structs that are passed by value.
typedef struct {
  uint32_t words[3];
} Bytes12;
typedef struct {
  uint64_t words[3];
} Bytes24;
typedef struct {
  uint64_t words[4];
} Bytes32;
typedef struct {
  char bytes[64];
} Bytes64;

// The conversions of `spec/conversions.py`.
void convert_function(Call *call, uint64_t function, uint64_t library_kernel);
void convert_arguments(Call *call, uint64_t parameters, uint64_t extra);
void convert_work_items(Call *call, uint64_t x, uint64_t y, uint64_t z);
void convert_launch_events(Call *call, uint64_t start, uint64_t stop);
void convert_attribute_list(Call *call, uint64_t list, uint64_t count);
void convert_attribute(Call *call, uint64_t id, uint64_t value);
void convert_direction(Call *call, uint64_t direction);
void convert_source(Call *call, uint64_t host, uint64_t device, uint64_t array);
void convert_destination(Call *call, uint64_t host, uint64_t device, uint64_t array);
void convert_source_symbol(Call *call, uint64_t symbol, uint64_t offset);
void convert_destination_symbol(Call *call, uint64_t symbol, uint64_t offset);
void convert_text(Call *call, uint64_t text);
void convert_exchanged_mode(Call *call, uint64_t mode);
void convert_bodies(Call *call, uint64_t list);
void convert_volume(Call *call, uint64_t row_size, uint64_t rows, uint64_t planes);
void convert_image(Call *call, uint64_t image, uint64_t path);
static inline void convert_context(Call *call, uint64_t context) { (void)call, (void)context; }

// The hooks of `spec/hooks.py`.
typedef struct {
  enum Symbol symbol;
  void *real;
  uint64_t result;
  const uintptr_t *return_slot;
  uint64_t arguments[12];
} Watched;
void wrap_entry_point(const Watched *watched);
void watch_kernel_function(const Watched *watched);
void register_fat_binary(const Watched *watched);
void unregister_fat_binary(const Watched *watched);
void register_function(const Watched *watched);
void register_variable(const Watched *watched);
void register_managed_variable(const Watched *watched);
void yield_cupti(const Watched *watched);
void record_roctx(const Watched *watched);
void wrap_pinned_allocator(const Watched *watched);
void record_torch_block(const Watched *watched);
void record_torch_set_data(const Watched *watched);

// borrowed.c
extern atomic_bool any_loans;
void loans_ahead(enum Vendor vendor, void *real, Handle graph, const uintptr_t *return_slot);

// values.c
__attribute__((weak)) void values_before(Call *call);
__attribute__((weak)) void values_after(Call *call);
__attribute__((weak)) uint64_t values_exec_to_launch(uint64_t executable);
__attribute__((weak)) void values_node_updated(Call *call, uint64_t parameters);

// timing.c
uint64_t timing_exec_to_launch(uint64_t executable);

void wait_for_snapshot(void);
