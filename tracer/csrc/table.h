// A hash table from words to words, where 0 means absent. The caller does any locking.
#pragma once
#include <stddef.h>
#include <stdint.h>

#define AT(word) ((void *)(uintptr_t)(word))
#define WORD(pointer) ((uint64_t)(uintptr_t)(pointer))

typedef struct {
  uint64_t key, value;
} Entry;

typedef struct {
  Entry *entries;
  size_t capacity, used;
} Table;

static inline uint64_t mix(uint64_t word) {
  word = (word ^ word >> 32) * 0x9e3779b97f4a7c15;
  return word ^ word >> 29;
}

// Never 0, so it can be a key.
uint64_t hash_text(const char *text, size_t size);
uint64_t hash_name(const char *name);

static inline Entry *table_entry(const Table *table, uint64_t key) {
  for (size_t at = mix(key);; at++) {
    Entry *entry = &table->entries[at & (table->capacity - 1)];
    if (entry->key == key || !entry->key) return entry;
  }
}

static inline uint64_t table_get(const Table *table, uint64_t key) {
  return table->capacity ? table_entry(table, key)->value : 0;
}

// Returns the value that was there. If memory runs out, recording stops.
uint64_t table_put(Table *table, uint64_t key, uint64_t value);
void table_clear(Table *table);

#define EACH_ENTRY(entry, table)                                                               \
  for (Entry *entry = (table)->entries; entry && entry < (table)->entries + (table)->capacity; \
       entry++)                                                                                \
    if (entry->value)

// Zeroed memory, or NULL after stopping the recording.
void *allocate(size_t size);
void *duplicate(const void *data, size_t size);
