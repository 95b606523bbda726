// Records the memory before a launch that has already run.
#include <stdlib.h>

#include "pages.h"
#include "trigger_verdict.h"

// What the launch did not write is still in place.
const char *record_before_and_after(const Call *call, const WatchedLaunch *launch) {
  Watch *watch = launch->watch;
  if (launch->problem) return launch->problem;
  if (has_missed_a_write(watch)) return "it wrote memory that no earlier launch had written";
  Snapshot *snapshot = plan_snapshot(watch->executable);
  const char *problem = NULL;
  for (int is_after = 0; is_after < 2 && !problem; is_after++) {
    Reach reach = {0};
    bool is_open = snapshot && open_reach(&reach, call->runtime, snapshot);
    if (!is_after) reach.saved = saved_pages(launch->shadow, &watch->saved_at, false);
    problem =
        is_open ? record_reach(call, &reach, snapshot, is_after) : "the process ran out of memory";
    close_reach(&reach);
  }
  journal_header->memory_planned = journal_header->memory_written;
  discard_snapshot(snapshot);
  return problem;
}

// The GPU cannot be read any more. What the mirror does not have is in the journal already.
const char *record_from_mirror(const Call *call, const WatchedLaunch *launch) {
  Watch *watch = launch->watch;
  if (launch->problem || watch->lost_on_fault) return launch->problem ?: watch->lost_on_fault;
  Reach reach = watch->reach;
  if (!(reach.hashes = hashes_of_unmirrored(watch))) return "the process ran out of memory";
  reach.saved = saved_pages(launch->shadow, &watch->saved_at, true);
  const PageSpan *pages = (const PageSpan *)watch->pages.bytes;
  for (const PageSpan *page = pages; page < pages + watch->mirrored; page++) {
    size_t index = region_from(reach.regions, reach.count, page->address);
    if (reach.hashes[index])
      reach.hashes[index][(page->address - reach.regions[index].address) / PAGE_BYTES] =
          hash_page(reach.saved.on_host + page->saved, page->size);
  }
  // The arrays behind textures are gone.
  watch->snapshot->has_kernels = false;
  const char *problem = record_reach(call, &reach, watch->snapshot, false);
  journal_header->memory_planned = journal_header->memory_written;
  for (size_t index = 0; index < reach.count; index++) free(reach.hashes[index]);
  free(reach.hashes);
  return problem;
}
