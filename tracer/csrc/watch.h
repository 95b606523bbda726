// --trigger: which memory is saved before each launch of an executable graph, and which is checked
// after it. All of this needs SNAPSHOT_LOCK.
//
// Copying all that a launch reaches would take longer than the launch, for a model's weights. So
// the memory is cut into pieces, and a large piece is left out once it is known that launches do
// not write it: the framework says so, or an *audit*, which hashes it before and after a launch.
#pragma once
#include "blocks.h"
#include "shadow.h"
#include "snapshot.h"

// A framework's block, or the memory from one of the graph's pointers to the next.
typedef struct {
  uint64_t address, size, key;
  size_t region;  // in the watch's reach
  LiveBlock block;
  bool is_block, is_pinned;
  bool is_scratch;  // it lies between blocks, and holds the graph's temporaries
  bool is_checked;  // for NaNs
  bool is_wanted, is_saved, is_mirrored, is_unknown;
  bool has_changed;  // in the audit of this launch
} Piece;

typedef struct {
  Handle executable;
  uint64_t regions_version, verified_version, checked_version;
  uint64_t launches, last_launch;  // its own count, and the process's
  bool is_launching, is_updated, is_destroyed, is_abandoned;
  Snapshot *snapshot;
  Pack blocks;  // LiveBlock, of those that its nodes pointed into when it got them
  Reach reach;  // with the hashes of its last scan, if there has been one
  bool is_scanned, is_planned, is_stored, is_all_saved, has_unknown, is_short_of_room;
  bool is_cut_anew;           // since the last scan
  uint64_t unmirrored_hash;   // of the list of such pieces
  const char *lost_on_fault;  // why the journal lacks what the mirror lacks
  Pack pieces;
  Pack allocated;    // Piece, of what its allocation nodes leave, which has no earlier contents
  Table history;     // by a piece's key, what audits have seen
  Table non_finite;  // by a piece's address, for trigger_verdict.c
  uint64_t bad_launches, skipped_steps;  // in a row, up to the last
  Pack pages;                            // PageSpan, in the shadow's order
  size_t mirrored;
  Table saved_at;                // a page's address to 1 + its offset in the shadow
  Pack checked, checked_pieces;  // PageSpan, and the Piece * of each
} Watch;

// Notes which of the framework's blocks the nodes point into. At a launch they may count as free.
void note_blocks(Watch *watch);
void cut_into_pieces(Watch *watch);
// Whether a region that it reaches has come or gone.
bool has_reach_changed(Watch *watch, const Runtime *runtime);
// Lists the regions again. Returns false if memory ran out.
bool refresh_reach(Watch *watch, const Runtime *runtime);
// Hashes all that the launch reaches. After a launch, that shows which pieces it writes. Before
// one, it shows which others have changed since the last scan.
bool audit(Watch *watch, bool is_after);
void plan_watch(Watch *watch, Shadow *shadow);
void list_checked(Watch *watch);
// Whether a piece has changed that the shadow does not have.
bool has_missed_a_write(const Watch *watch);
// Stores the pages that a fault would lose, as the mirror does not have them.
void store_unmirrored(Watch *watch);
// For each region, or NULL for one on the host. Other pages have the hash of zeros.
uint64_t **hashes_of_unmirrored(const Watch *watch);
bool may_write_unmirrored(const Watch *watch, uint64_t pointer);
const Piece *piece_at(const Watch *watch, uint64_t address);
void free_watch(Watch *watch);
