// NVTX is compiled into each program that uses it. It loads the library that NVTX_INJECTION64_PATH
// names, and lets that fill in its tables of functions.
#include <stdlib.h>
#include <wchar.h>

#include "marks.h"
#include "pack.h"

// What a push or a pop returns without a tool.
enum { DEPTH_NOT_TRACKED = -2 };

typedef struct {
  uint16_t version, size;
  char colour_and_payload[28];
  enum { NARROW = 1, WIDE, REGISTERED } message_type;
  const void *message;
} Attributes;

static const char *narrowed(const wchar_t *wide, char *text) {
  size_t size = 0;
  while (wide && *wide && size < MAX_MARK_TEXT) size += encode_utf8(*wide++, text + size);
  text[size] = 0;
  return text;
}
#define NARROWED(wide) narrowed(wide, (char[MAX_MARK_TEXT + 5]){""})

// A domain's handle is the hash of its name, and a registered string's is a copy of it.
static uint64_t record(enum Symbol symbol, enum Operation operation, uint64_t domain,
                       const Attributes *given, const uintptr_t *return_slot) {
  char text[MAX_MARK_TEXT + 5];
  Mark mark = {.flags = domain, .value = operation == OP_start_range ? new_range_id() : 0};
  int type = given && given->size >= sizeof *given ? given->message_type : 0;
  if (type == NARROW || type == REGISTERED) mark.text = given->message;
  if (type == WIDE) mark.text = narrowed(given->message, text);
  record_mark(symbol, operation, mark, return_slot);
  return operation == OP_push_range ? (uint64_t)DEPTH_NOT_TRACKED : mark.value;
}

#define PLAIN(type, text) &(Attributes){.size = sizeof(Attributes), .message_type = type, text}
#define FORMS(name, symbol, operation)                                         \
  static uint64_t name##_in_domain(uint64_t domain, const Attributes *given) { \
    return record(symbol, operation, domain, given, RETURN_SLOT);              \
  }                                                                            \
  static uint64_t name##_described(const Attributes *given) {                  \
    return record(symbol, operation, 0, given, RETURN_SLOT);                   \
  }                                                                            \
  static uint64_t name##_narrow(const char *text) {                            \
    return record(symbol, operation, 0, PLAIN(NARROW, text), RETURN_SLOT);     \
  }                                                                            \
  static uint64_t name##_wide(const wchar_t *text) {                           \
    return record(symbol, operation, 0, PLAIN(WIDE, text), RETURN_SLOT);       \
  }

FORMS(mark, S_nvtxMark, OP_mark)
FORMS(start, S_nvtxRangeStart, OP_start_range)
FORMS(push, S_nvtxRangePush, OP_push_range)

static void end(uint64_t id) {
  record_mark(S_nvtxRangeEnd, OP_end_range, (Mark){.value = id}, RETURN_SLOT);
}

static void end_in_domain(uint64_t domain, uint64_t id) {
  (void)domain;
  record_mark(S_nvtxRangeEnd, OP_end_range, (Mark){.value = id}, RETURN_SLOT);
}

static int pop(void) {
  record_mark(S_nvtxRangePop, OP_pop_range, (Mark){0}, RETURN_SLOT);
  return DEPTH_NOT_TRACKED;
}

static int pop_in_domain(uint64_t domain) {
  record_mark(S_nvtxRangePop, OP_pop_range, (Mark){.flags = domain}, RETURN_SLOT);
  return DEPTH_NOT_TRACKED;
}

// Kept once, as some programs register a string for every range.
static const char *register_narrow(uint64_t domain, const char *text) {
  static Table strings;
  (void)domain;
  if (!text) return NULL;
  uint64_t key = hash_name(text);
  lock(NOTES_LOCK);
  const char *kept = AT(table_get(&strings, key));
  if (!kept) table_put(&strings, key, WORD(kept = strndup(text, MAX_MARK_TEXT)));
  unlock(NOTES_LOCK);
  return kept;
}

static const char *register_wide(uint64_t domain, const wchar_t *text) {
  return register_narrow(domain, NARROWED(text));
}

// XLA takes a handle for its domain as the sign of a profiler, and then annotates every operation.
static uint64_t domain_narrow(const char *name) {
  return name && strcmp(name, "TSL") ? (uint32_t)hash_name(name) | 1 : 0;
}

static uint64_t domain_wide(const wchar_t *name) { return domain_narrow(NARROWED(name)); }

typedef struct {
  size_t size;
  int (*table_of)(int module, void ****table, unsigned *last_index);
} Callbacks;

// In the order of NVTX's callback numbers, which start at 1.
static void *const core[] = {mark_described, mark_narrow, mark_wide, start_described,
                             start_narrow,   start_wide,  end,       push_described,
                             push_narrow,    push_wide,   pop};
static void *const domains[] = {mark_in_domain, start_in_domain, end_in_domain,
                                push_in_domain, pop_in_domain,   [9] = register_narrow,
                                register_wide,  domain_narrow,   domain_wide};

static void fill(const Callbacks *callbacks, int module, void *const *functions, unsigned count) {
  void ***table;
  unsigned last_index;
  if (!callbacks->table_of(module, &table, &last_index)) return;
  for (unsigned index = 1; index <= count && index <= last_index; index++)
    if (functions[index - 1] && table[index]) *table[index] = functions[index - 1];
}

EXPORT int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t)) {
  enum { CALLBACKS = 1, CORE_MODULE = 1, DOMAIN_MODULE = 5 };
  const Callbacks *callbacks = export_table(CALLBACKS);
  if (!settings()->journal_prefix || !callbacks || callbacks->size < sizeof *callbacks) return 0;
  fill(callbacks, CORE_MODULE, core, sizeof core / sizeof *core);
  fill(callbacks, DOMAIN_MODULE, domains, sizeof domains / sizeof *domains);
  return 1;
}

// NVTX's payload extension. NCCL pushes some ranges plainly and pops them through it, so they would
// never end. The name of a range that begins here is inside its payload, which is not read.
static uint64_t push_with_payload(uint64_t domain) { return push_in_domain(domain, NULL); }
static uint64_t start_with_payload(uint64_t domain) { return start_in_domain(domain, NULL); }

typedef struct {
  uint16_t version, size, module, compatibility;
  size_t segment_count;
  struct {
    size_t id, slot_count;
    void **slots;
  } *segments;
} Extension;

EXPORT int InitializeInjectionNvtxExtension(const Extension *extension) {
  enum { PAYLOAD_MODULE = 2, FIRST_RANGE_SLOT = 3 };
  void *const ranges[] = {push_with_payload, pop_in_domain, start_with_payload, end_in_domain};
  if (settings()->journal_prefix && extension->module == PAYLOAD_MODULE &&
      extension->segment_count &&
      extension->segments->slot_count >= FIRST_RANGE_SLOT + sizeof ranges / sizeof *ranges)
    memcpy(extension->segments->slots + FIRST_RANGE_SLOT, ranges, sizeof ranges);
  return 1;
}
