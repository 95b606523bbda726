#include "pages.h"

#include <pthread.h>
#include <signal.h>

#include "call.h"
#include "pack.h"
#include "page_lists.h"

// Wide vectors slow some processors down for a while, which a hot call must not cause.
enum { WORTH_VECTORS = 8 << 10 };

static Table numbers;
static char *group;
static uint32_t groups_written, pages_in_group;
static Pack written;  // Range, of each group in the journal
// Rises whenever a snapshot may have taken up pages.
static uint32_t flushes;

static const uint64_t SALT_STEP = 0x9e3779b97f4a7c15;

static inline uint64_t hash_word(uint64_t word, uint64_t salt) {
  uint64_t mixed = word + salt;
  mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
  mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
  return (mixed ^ mixed >> 32) & -(uint64_t)(word != 0);
}

__attribute__((always_inline)) static inline uint64_t hash_bytes(const char *data, size_t size) {
  uint64_t sum = 0, salt = 0, last = 0;
  for (size_t index = 0; index < size / 8; index++) {
    uint64_t word;
    memcpy(&word, data + 8 * index, 8);
    sum += hash_word(word, salt += SALT_STEP);
  }
  if (size % 8) memcpy(&last, data + size / 8 * 8, size % 8);
  return sum + hash_word(last, salt + SALT_STEP);
}

#ifdef __x86_64__
// With this the compiler multiplies eight words at once.
__attribute__((target("avx512dq"))) static uint64_t hash_wide(const char *data, size_t size) {
  return hash_bytes(data, size);
}
#endif

uint64_t hash_page(const void *data, size_t size) {
#ifdef __x86_64__
  if (size >= WORTH_VECTORS && __builtin_cpu_supports("avx512dq")) return hash_wide(data, size);
#endif
  return hash_bytes(data, size);
}

bool find_page(uint64_t hash, uint32_t *number) {
  *number = table_get(&numbers, hash);
  return *number || !hash;
}

// A full group goes to the journal on a thread, while the next one comes from the GPU.
static struct {
  char *bytes;
  uint64_t size, offset;
  uint32_t number;
  pthread_t thread;
  bool has_thread;
} outgoing;

static void *write_outgoing(void *unused) {
  outgoing.offset = journal_store(outgoing.bytes, outgoing.size);
  return unused;
}

// The thread must not get a signal that is meant for the program.
static bool start_writing_thread(void) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  bool is_started = !pthread_create(&outgoing.thread, NULL, write_outgoing, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return is_started;
}

static void finish_outgoing(void) {
  if (!outgoing.size) return;
  WITHOUT_CANCELLATION;
  if (outgoing.has_thread)
    pthread_join(outgoing.thread, NULL);
  else
    write_outgoing(NULL);
  Pack pack = pack_definition("pages", 3);
  pack_number(&pack, outgoing.number);
  pack_number(&pack, outgoing.offset);
  pack_number(&pack, outgoing.size);
  pack_finish(&pack);
  pack_raw(&written, &(Range){outgoing.offset, outgoing.size}, sizeof(Range));
  journal_header->memory_written += outgoing.size;
  outgoing.size = 0;
}

static void send_group(bool in_background) {
  finish_outgoing();
  char *spare = outgoing.bytes;
  outgoing.bytes = group, group = spare;
  outgoing.size = (uint64_t)pages_in_group * PAGE_BYTES, pages_in_group = 0;
  outgoing.number = groups_written++;
  outgoing.has_thread = in_background && start_writing_thread();
}

void flush_pages(void) {
  flushes++;
  if (pages_in_group) send_group(false);
  finish_outgoing();
}

uint32_t store_page(const void *data, size_t size, uint64_t *hash) {
  if (!group && !(group = allocate(PAGES_PER_GROUP * PAGE_BYTES))) return 0;
  // The copy is hashed, so that a page which is changing is never stored under another's hash.
  char *page = group + (size_t)pages_in_group * PAGE_BYTES;
  memset(mempcpy(page, data, size), 0, PAGE_BYTES - size);
  *hash = hash_page(page, size);
  uint32_t number;
  if (find_page(*hash, &number)) return number;
  number = groups_written * PAGES_PER_GROUP + ++pages_in_group;
  table_put(&numbers, *hash, number);
  if (pages_in_group == PAGES_PER_GROUP) send_group(true);
  return number;
}

PageMark mark_pages(void) { return (PageMark){groups_written, flushes}; }

void drop_pages(PageMark start, PageMark end) {
  if (end.flushes != flushes || written.size / sizeof(Range) != groups_written) return;
  Table kept = {0};
  EACH_ENTRY (entry, &numbers)
    if (entry->value <= start.group * PAGES_PER_GROUP) table_put(&kept, entry->key, entry->value);
  table_clear(&numbers);
  numbers = kept;
  forget_page_lists();
  Range *groups = (Range *)written.bytes;
  for (Range *group = groups + start.group; group < groups + end.group; group++) {
    if (!group->size || !journal_discard(group->address, group->size)) continue;
    journal_header->memory_written -= group->size;
    group->size = 0;
  }
}
