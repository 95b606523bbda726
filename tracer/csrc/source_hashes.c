// A keyed hash of each small pinned buffer that a call submits. It shows that the contents
// changed between two calls without showing them, as the key never leaves the process.
#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>

#include "contents.h"
#include "pages.h"
#include "regions.h"

// A host that refills a buffer nearly always changes its start too.
enum { START_OF_LARGE_SOURCE = 1024 };

static uint64_t key[2];
static bool has_key;
static void make_key(void) { has_key = getrandom(key, sizeof key, GRND_NONBLOCK) == sizeof key; }

static uint64_t rotate(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

static void sip_rounds(uint64_t *v, int rounds) {
  while (rounds--) {
    v[0] += v[1], v[1] = rotate(v[1], 13) ^ v[0], v[0] = rotate(v[0], 32);
    v[2] += v[3], v[3] = rotate(v[3], 16) ^ v[2];
    v[0] += v[3], v[3] = rotate(v[3], 21) ^ v[0];
    v[2] += v[1], v[1] = rotate(v[1], 17) ^ v[2], v[2] = rotate(v[2], 32);
  }
}

// SipHash-1-3 of one word.
static uint64_t keyed(uint64_t word) {
  uint64_t v[] = {key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d,
                  key[0] ^ 0x6c7967656e657261, key[1] ^ 0x7465646279746573};
  uint64_t blocks[] = {word, 8ull << 56};
  for (int index = 0; index < 2; index++) {
    v[3] ^= blocks[index];
    sip_rounds(v, 1);
    v[0] ^= blocks[index];
  }
  v[2] ^= 0xff;
  sip_rounds(v, 3);
  return v[0] ^ v[1] ^ v[2] ^ v[3];
}

typedef struct {
  uint64_t address, size, hash;
} Source;

// Replaces the sources by those that are pinned, with their hashes.
static void record_hashes(Call *call, Source *sources, size_t count) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!count || pthread_once(&once, make_key) || !has_key) return;
  size_t kept = 0;
  lock_to_read(REGIONS_LOCK);
  for (const Source *source = sources; source < sources + count; source++) {
    const Region *region = pinned_region(source->address, source->size);
    const char *content =
        region ? read_pinned(region, source->address, source->size, call->thread->arguments) : NULL;
    if (!content) continue;
    uint64_t hash = keyed(hash_page(content, source->size));
    sources[kept++] = (Source){source->address, source->size, hash};
  }
  unlock_after_reading(REGIONS_LOCK);
  set_list(call, F_source_hashes, sources, kept, sizeof *sources);
}

static void hash_graph_sources(Call *call) {
  enum { FEW = 64 };
  Source few[FEW];
  size_t count = 0;
  lock_to_read(CONTENTS_LOCK);
  const Table *held = sources_of(call);
  Source *sources = held->used <= FEW ? few : allocate(held->used * sizeof *sources);
  EACH_ENTRY (entry, held) {
    const Contents *contents = AT(entry->value);
    if (sources && contents->source_size && contents->source_size <= SMALL_SOURCE)
      sources[count++] = (Source){contents->source, contents->source_size};
  }
  unlock_after_reading(CONTENTS_LOCK);
  record_hashes(call, sources, count);
  if (sources != few) free(sources);
}

void source_hash_before(Call *call) {
  if (get(call, F_capture)) return;
  if (call->operation == OP_launch_graph) {
    if (atomic_load_explicit(&any_contents, memory_order_relaxed)) hash_graph_sources(call);
  } else if (get(call, F_source_type) != CUDA_MEMORY_TYPE_DEVICE && !get(call, F_blocking)) {
    uint64_t size = short_row(call, UINT64_MAX);
    Source source = {get(call, F_source) + get(call, F_source_x),
                     size <= SMALL_SOURCE ? size : START_OF_LARGE_SOURCE};
    if (source.size) record_hashes(call, &source, 1);
  }
}
