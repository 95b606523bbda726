#include "table.h"

#include <stdlib.h>
#include <string.h>

#include "journal.h"

void *allocate(size_t size) {
  void *memory = calloc(1, size ? size : 1);
  if (!memory) journal_stop("the process ran out of memory", 0);
  return memory;
}

void *duplicate(const void *data, size_t size) {
  void *copy = allocate(size);
  return copy && size ? memcpy(copy, data, size) : copy;
}

uint64_t hash_text(const char *text, size_t size) {
  uint64_t hash = size;
  for (size_t at = 0; at < size; at += 8) {
    uint64_t word = 0;
    memcpy(&word, text + at, size - at < 8 ? size - at : 8);
    hash = mix(mix(hash) + word);
  }
  return hash ? hash : 1;
}

uint64_t hash_name(const char *name) { return hash_text(name, strlen(name)); }

// Also drops the keys whose values were set to 0.
static bool rebuild(Table *table) {
  size_t live = 0;
  EACH_ENTRY (entry, table) live++;
  Table larger = {.capacity = 16, .used = live};
  while (larger.capacity < 4 * live) larger.capacity *= 2;
  if (!(larger.entries = allocate(larger.capacity * sizeof(Entry)))) return false;
  EACH_ENTRY (entry, table) *table_entry(&larger, entry->key) = *entry;
  free(table->entries);
  *table = larger;
  return true;
}

uint64_t table_put(Table *table, uint64_t key, uint64_t value) {
  if (!key || (!value && !table_get(table, key))) return 0;
  if (2 * table->used >= table->capacity && !rebuild(table)) return 0;
  Entry *entry = table_entry(table, key);
  uint64_t old = entry->value;
  table->used += !entry->key;
  *entry = (Entry){key, value};
  return old;
}

void table_clear(Table *table) {
  free(table->entries);
  *table = (Table){0};
}
