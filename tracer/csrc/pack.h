// Builds a definition: one msgpack array whose first item says what it is.
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct {
  char *bytes;
  size_t size, capacity;
} Pack;

// `count` items follow the kind.
Pack pack_definition(const char *kind, size_t count);
void pack_array(Pack *pack, size_t count);
void pack_number(Pack *pack, uint64_t number);
void pack_nothing(Pack *pack);
void pack_bytes(Pack *pack, const void *data, size_t size);
void pack_text(Pack *pack, const char *text);
void pack_raw(Pack *pack, const void *data, size_t size);
// Writes the definition to the journal and frees it.
void pack_finish(Pack *pack);

// The pieces with one label become that blob of the trace, end to end.
void journal_append_blob(const char *label, const void *data, size_t size);

// Writes at most 4 bytes, and returns how many.
size_t encode_utf8(uint32_t letter, char *out);

// Tells the user something that the trace lacks. A note is written once, however often it is made.
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);
