#include "pack.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "journal.h"
#include "process.h"
#include "table.h"

void pack_raw(Pack *pack, const void *data, size_t size) {
  if (pack->size + size > pack->capacity) {
    size_t capacity = 2 * (pack->size + size) + 256;
    char *larger = realloc(pack->bytes, capacity);
    if (!larger) return journal_stop("the process ran out of memory", 0);
    pack->bytes = larger;
    pack->capacity = capacity;
  }
  if (size) memcpy(pack->bytes + pack->size, data, size);
  pack->size += size;
}

static void pack_marked(Pack *pack, unsigned char mark, uint64_t number, size_t width) {
  uint64_t big_endian = __builtin_bswap64(number);
  pack_raw(pack, &mark, 1);
  pack_raw(pack, (char *)&big_endian + 8 - width, width);
}

void pack_array(Pack *pack, size_t count) { pack_marked(pack, 0xdd, count, 4); }
void pack_number(Pack *pack, uint64_t number) { pack_marked(pack, 0xcf, number, 8); }
void pack_nothing(Pack *pack) { pack_marked(pack, 0xc0, 0, 0); }

void pack_bytes(Pack *pack, const void *data, size_t size) {
  pack_marked(pack, 0xc6, size, 4);
  pack_raw(pack, data, size);
}

void pack_text(Pack *pack, const char *text) {
  size_t size = text ? strlen(text) : 0;
  pack_marked(pack, 0xdb, size, 4);
  pack_raw(pack, text, size);
}

size_t encode_utf8(uint32_t letter, char *out) {
  bool is_escaped_byte = letter >= 0xdc80 && letter <= 0xdcff;
  if (letter < 0x80 || is_escaped_byte) return *out = letter, 1;
  size_t size = letter < 0x800 ? 2 : letter < 0x10000 ? 3 : 4;
  for (size_t at = size - 1; at; at--, letter >>= 6) out[at] = 0x80 | (letter & 0x3f);
  *out = 0xf00 >> size | letter;
  return size;
}

Pack pack_definition(const char *kind, size_t count) {
  Pack pack = {0};
  pack_array(&pack, count + 1);
  pack_text(&pack, kind);
  return pack;
}

void pack_finish(Pack *pack) {
  journal_define(pack->bytes, pack->size);
  free(pack->bytes);
}

void journal_append_blob(const char *label, const void *data, size_t size) {
  if (!journal_open()) return;
  Pack pack = pack_definition("blob", 2);
  pack_text(&pack, label);
  pack_bytes(&pack, data, size);
  pack_finish(&pack);
}
EXPORT void graphreel_append_blob(const char *label, const void *data, size_t size)
    __attribute__((alias("journal_append_blob")));

void note(const char *format, ...) {
  enum { MAX_NOTES = 100 };
  static Table written;
  char text[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  lock(NOTES_LOCK);
  if (written.used >= MAX_NOTES && !table_get(&written, hash_name(text) + fork_generation))
    snprintf(text, sizeof text, "there were more notes than these %d", MAX_NOTES);
  bool is_new = !table_put(&written, hash_name(text) + fork_generation, 1);
  unlock(NOTES_LOCK);
  if (!is_new || !journal_open()) return;
  Pack pack = pack_definition("note", 1);
  pack_text(&pack, text);
  pack_finish(&pack);
}
