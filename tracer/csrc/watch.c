#include "watch.h"

#include <stdlib.h>

#include "pages.h"

// Up to the first size, all is saved, which takes an H100 0.2 ms. Small pieces always are.
static const uint64_t ALL_SAVED_BYTES = 256 << 20, SMALL_PIECE = 1 << 20;

// The bits above these count the changes between launches. For faults, a piece that changed so
// often is mirrored, and no longer stored again each time.
enum History { IS_UNCHANGED = 1, IS_WRITTEN = 2, CHANGE_BETWEEN = 4, OFTEN = 3 * CHANGE_BETWEEN };

static const Region *region_of(const Watch *watch, const Piece *piece) {
  return &watch->reach.regions[piece->region];
}

// Pages are counted from the start of the region.
#define EACH_PAGE(page, watch, piece)                                          \
  for (uint64_t offset_ = (piece)->address - region_of(watch, piece)->address, \
                page = offset_ / PAGE_BYTES;                                   \
       page < pages_in(offset_ + (piece)->size); page++)

static Range page_range(const Region *region, uint64_t page) {
  uint64_t left = region->size - page * PAGE_BYTES;
  return (Range){region->address + page * PAGE_BYTES, left < PAGE_BYTES ? left : PAGE_BYTES};
}

// The index of the same region in another reach, if that has reached it; else its count.
static size_t find_reached(const Reach *reach, const Region *region) {
  size_t index = region_from(reach->regions, reach->count, region->address);
  bool is_same = index < reach->count && reach->marks[index] &&
                 reach->regions[index].address == region->address &&
                 reach->regions[index].size == region->size;
  return is_same ? index : reach->count;
}

bool has_reach_changed(Watch *watch, const Runtime *runtime) {
  if (watch->verified_version == regions_version) return false;
  watch->verified_version = regions_version;
  Reach fresh, *old = &watch->reach;
  bool has_changed = !open_reach(&fresh, runtime, watch->snapshot);
  size_t missing = 0;
  for (size_t index = 0; index < old->count; index++) missing += old->marks[index];
  for (size_t index = 0; index < fresh.count && !has_changed; index++) {
    bool was_reached = find_reached(old, &fresh.regions[index]) < old->count;
    missing -= was_reached;
    has_changed = fresh.marks[index] && !was_reached;
  }
  close_reach(&fresh);
  return has_changed || missing;
}

// What stored pointers led to in the last scan stays reached, and each region keeps its hashes.
bool refresh_reach(Watch *watch, const Runtime *runtime) {
  Reach fresh, *old = &watch->reach;
  watch->regions_version = watch->verified_version = regions_version;
  if (!open_reach(&fresh, runtime, watch->snapshot)) return close_reach(&fresh), false;
  for (size_t index = 0; index < fresh.count; index++) {
    size_t own = find_reached(old, &fresh.regions[index]);
    if (own < old->count) {
      fresh.marks[index] = true;
      fresh.hashes[index] = old->hashes[own], old->hashes[own] = NULL;
    } else if (fresh.marks[index]) {
      watch->is_scanned = false;
    }
  }
  close_reach(old);
  *old = fresh;
  watch->is_planned = false, watch->is_cut_anew = true;
  cut_into_pieces(watch);
  return true;
}

static void learn(Watch *watch, Piece *piece, bool is_after) {
  uint64_t known = table_get(&watch->history, piece->key), now = known;
  if (is_after)
    now |= piece->has_changed ? IS_WRITTEN : IS_UNCHANGED;
  else if (piece->has_changed && !piece->is_wanted && known < OFTEN && chosen.trigger & ON_FAULT)
    now += CHANGE_BETWEEN;
  piece->has_changed &= is_after;
  if (now == known) return;
  table_put(&watch->history, piece->key, now);
  bool stays_wanted = piece->size < SMALL_PIECE || piece->block.is_written || watch->is_all_saved;
  bool stays_out = piece->block.is_read && !piece->is_wanted && now < OFTEN && !(now & IS_WRITTEN);
  if (!stays_wanted && !stays_out) watch->is_planned = false;
}

// A change in such a page says nothing of the piece.
static bool is_saved_for_a_neighbour(const Watch *watch, const Piece *piece, uint64_t page) {
  Range range = page_range(region_of(watch, piece), page);
  const Piece *first = piece_at(watch, range.address);
  const Piece *last = piece_at(watch, range.address + range.size - 1);
  return !piece->is_wanted && ((first && first->is_wanted) || (last && last->is_wanted));
}

bool audit(Watch *watch, bool is_after) {
  enum { MAX_HISTORY = 1 << 20 };
  Reach *reach = &watch->reach;
  uint64_t **old = reach->hashes, **fresh = allocate(reach->count * sizeof *fresh);
  if (!fresh) return false;
  reach->hashes = fresh;
  // A library has hundreds of these, each a round trip. They are always saved, and hold no pointer.
  for (size_t index = 0; index < reach->count; index++)
    if (reach->marks[index] && reach->regions[index].size < sizeof(uint64_t))
      fresh[index] = duplicate(old[index] ?: &(uint64_t){0}, sizeof(uint64_t));
  bool has_grown = false;
  watch->is_scanned = scan_reach(reach), watch->is_cut_anew = false;
  if (watch->history.used > MAX_HISTORY) table_clear(&watch->history);
  EACH_ITEM (Piece, piece, &watch->pieces) {
    const uint64_t *before = old[piece->region], *after = fresh[piece->region];
    piece->has_changed = false;
    if (!watch->is_scanned || !before) continue;
    EACH_PAGE (page, watch, piece)
      if (before[page] != after[page] && !is_saved_for_a_neighbour(watch, piece, page)) {
        piece->has_changed = true;
        break;
      }
    if (piece->has_changed && !piece->is_mirrored && !piece->is_scratch) watch->is_stored = false;
    learn(watch, piece, is_after);
  }
  for (size_t index = 0; index < reach->count; index++) {
    has_grown |= fresh[index] && !old[index];
    free(old[index]);
  }
  free(old);
  if (has_grown) watch->is_planned = watch->is_stored = false;
  if (has_grown && !is_after) cut_into_pieces(watch);
  return watch->is_scanned;
}

static void choose_pieces(Watch *watch) {
  uint64_t total = 0, unknown = 0;
  EACH_ITEM (Piece, piece, &watch->pieces) {
    uint64_t known = table_get(&watch->history, piece->key);
    bool is_written = known & IS_WRITTEN || known >= OFTEN || piece->block.is_written;
    bool is_kept = known & IS_UNCHANGED || piece->block.is_read;
    piece->is_wanted = is_written || piece->size < SMALL_PIECE;
    piece->is_unknown = !piece->is_wanted && !is_kept;
    if (!piece->is_pinned) total += piece->size, unknown += piece->is_unknown * piece->size;
  }
  watch->is_all_saved = true, watch->has_unknown = false;
  EACH_ITEM (Piece, piece, &watch->pieces) {
    bool is_cheap = total <= ALL_SAVED_BYTES || (piece->is_unknown && unknown <= ALL_SAVED_BYTES);
    if (is_cheap && !piece->is_pinned) piece->is_wanted = true, piece->is_unknown = false;
    piece->is_mirrored = piece->is_wanted && !piece->is_scratch && chosen.trigger & ON_FAULT;
    watch->is_all_saved &= piece->is_wanted;
    watch->has_unknown |= piece->is_unknown;
  }
}

static void add_page(Watch *watch, Range page) {
  if (table_get(&watch->saved_at, page.address)) return;
  PageSpan span = {page.address, watch->pages.size / sizeof span * PAGE_BYTES, page.size};
  table_put(&watch->saved_at, page.address, 1 + span.saved);
  pack_raw(&watch->pages, &span, sizeof span);
}

static void add_pages(Watch *watch, Piece *piece) {
  piece->is_saved = true;
  EACH_PAGE (page, watch, piece) add_page(watch, page_range(region_of(watch, piece), page));
}

// Temporaries change all the time, and so would a page that they share with a stored tensor.
static void add_shared_pages(Watch *watch, const Piece *piece) {
  const Region *region = region_of(watch, piece);
  uint64_t start = piece->address - region->address, end = start + piece->size;
  if (start % PAGE_BYTES) add_page(watch, page_range(region, start / PAGE_BYTES));
  if (end % PAGE_BYTES) add_page(watch, page_range(region, end / PAGE_BYTES));
}

// If the GPU is too full, the shadow goes without what it needs least.
enum Extent { WITH_UNKNOWN, WITH_SCRATCH, ONLY_TENSORS, NOTHING };

static void list_pages(Watch *watch, enum Extent extent) {
  watch->pages.size = 0;
  table_clear(&watch->saved_at);
  EACH_ITEM (Piece, piece, &watch->pieces) {
    piece->is_saved = false;
    if (extent == NOTHING || !(chosen.trigger & ON_FAULT)) continue;
    if (piece->is_mirrored) add_pages(watch, piece);
    if (piece->is_scratch) add_shared_pages(watch, piece);
  }
  watch->mirrored = watch->pages.size / sizeof(PageSpan);
  if (!(chosen.trigger & ON_NAN) || extent == NOTHING) return;
  EACH_ITEM (Piece, piece, &watch->pieces) {
    bool is_listed = piece->is_wanted || (piece->is_unknown && extent == WITH_UNKNOWN);
    if (is_listed && (!piece->is_scratch || extent < ONLY_TENSORS)) add_pages(watch, piece);
  }
}

static bool reserve(const Watch *watch, Shadow *shadow) {
  return reserve_shadow(shadow, watch->pages.size / sizeof(PageSpan), watch->mirrored);
}

void plan_watch(Watch *watch, Shadow *shadow) {
  enum { RETRY_EVERY = 256 };
  if (watch->is_planned &&
      (watch->is_short_of_room ? watch->launches % RETRY_EVERY : reserve(watch, shadow)))
    return;
  cut_into_pieces(watch);
  choose_pieces(watch);
  enum Extent extent = WITH_UNKNOWN;
  for (;; extent++) {
    list_pages(watch, extent);
    if (extent == NOTHING || reserve(watch, shadow)) break;
  }
  watch->is_short_of_room = extent == NOTHING;
  watch->is_planned = true;
  uint64_t unmirrored = watch->mirrored;
  EACH_ITEM (Piece, piece, &watch->pieces)
    if (!piece->is_mirrored && !piece->is_scratch)
      unmirrored += mix(piece->address + mix(piece->size));
  if (unmirrored != watch->unmirrored_hash) watch->is_stored = false;
  watch->unmirrored_hash = unmirrored;
  list_checked(watch);
}

static void add_checked(Watch *watch, const Piece *piece, uint64_t first_page) {
  Range elements = piece->is_block ? piece->block.elements : (Range){piece->address, piece->size};
  bool is_scalar = elements.size <= 8;
  uint64_t start = elements.address, end = start + elements.size;
  if (start - start % 16 >= piece->address) start -= start % 16;
  for (uint64_t size; start < end; start += size) {
    uint64_t in_page = (start - first_page) % PAGE_BYTES;
    uint64_t saved = table_get(&watch->saved_at, start - in_page);
    size = end - start < PAGE_BYTES - in_page ? end - start : PAGE_BYTES - in_page;
    PageSpan span = {start, saved ? saved - 1 + in_page : NOT_SAVED, size, piece->block.dtype,
                     is_scalar};
    pack_raw(&watch->checked, &span, sizeof span);
    pack_raw(&watch->checked_pieces, &piece, sizeof piece);
  }
}

void list_checked(Watch *watch) {
  watch->checked.size = watch->checked_pieces.size = 0;
  if (!(chosen.trigger & ON_NAN)) return;
  bool may_be_gone = watch->regions_version != regions_version;
  watch->checked_version = regions_version;
  EACH_ITEM (Piece, piece, &watch->pieces)
    if (piece->is_checked && (piece->is_wanted || piece->has_changed) &&
        (!may_be_gone || overlaps_a_region((Range){piece->address, piece->size})))
      add_checked(watch, piece, region_of(watch, piece)->address);
  EACH_ITEM (Piece, piece, &watch->allocated) add_checked(watch, piece, piece->address);
}

bool has_missed_a_write(const Watch *watch) {
  EACH_ITEM (Piece, piece, &watch->pieces)
    if (piece->has_changed && !piece->is_saved && !piece->is_scratch) return true;
  return false;
}

// In an arena, a pointer's buffer may go on into any later piece.
bool may_write_unmirrored(const Watch *watch, uint64_t pointer) {
  const Piece *piece = piece_at(watch, pointer),
              *end = (Piece *)(watch->pieces.bytes + watch->pieces.size);
  for (const Piece *next = piece; next && next < end && next->region == piece->region; next++) {
    if (!next->is_mirrored && !next->is_scratch && !next->is_pinned) return true;
    if (region_of(watch, piece)->is_pool) break;
  }
  return false;
}

uint64_t **hashes_of_unmirrored(const Watch *watch) {
  const Reach *reach = &watch->reach;
  uint64_t **hashes = allocate(reach->count * sizeof *hashes);
  EACH_ITEM (Piece, piece, &watch->pieces) {
    const uint64_t *all = reach->hashes[piece->region];
    if (!hashes || piece->is_pinned) continue;
    uint64_t **own = &hashes[piece->region];
    if (!*own) *own = allocate(pages_in(region_of(watch, piece)->size) * sizeof **own);
    if (!*own || !all || piece->is_scratch || piece->is_mirrored) continue;
    EACH_PAGE (page, watch, piece) {
      uint64_t saved =
          table_get(&watch->saved_at, page_range(region_of(watch, piece), page).address);
      if (!saved || saved > watch->mirrored * PAGE_BYTES) (*own)[page] = all[page];
    }
  }
  return hashes;
}

void store_unmirrored(Watch *watch) {
  Reach unmirrored = watch->reach;
  if (watch->is_stored || !(unmirrored.hashes = hashes_of_unmirrored(watch))) return;
  watch->lost_on_fault = store_new_pages(&unmirrored);
  watch->is_stored = true;
  for (size_t index = 0; index < unmirrored.count; index++) free(unmirrored.hashes[index]);
  free(unmirrored.hashes);
}

void free_watch(Watch *watch) {
  discard_snapshot(watch->snapshot);
  close_reach(&watch->reach);
  table_clear(&watch->history), table_clear(&watch->non_finite), table_clear(&watch->saved_at);
  free(watch->blocks.bytes), free(watch->pieces.bytes), free(watch->pages.bytes);
  free(watch->allocated.bytes), free(watch->checked.bytes), free(watch->checked_pieces.bytes);
  free(watch);
}
