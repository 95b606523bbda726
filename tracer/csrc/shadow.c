#include "shadow.h"

#include <stdlib.h>

#include "pages.h"

enum { THREADS = 256 };
// What the shadow leaves free on the GPU, for what the driver allocates by itself.
static const uint64_t SPARE_BYTES = 256 << 20;

__asm__(".section .rodata\nshadow_ptx: .incbin \"" SOURCE_FOLDER
        "/shadow.ptx\"\n.byte 0\n.previous");
__attribute__((visibility("hidden"))) extern const char shadow_ptx[];

// Pinned, if there are kernels.
typedef struct {
  char *bytes;
  size_t size;
} HostBuffer;

struct Shadow {
  Shadow *next;
  const Runtime *runtime;
  Handle context, save, check;  // both kernels, or none
  bool is_taken;
  uint64_t address, size, times_too_large;
  size_t in_step;  // the first pages, of which the mirror has what the shadow has
  HostBuffer mirror, pages, checked, results;
};

static Shadow *shadows;

void forget_shadows(void) { shadows = NULL; }

Shadow *take_shadow(const Runtime *runtime) {
  Handle context = current_context(runtime), module;
  Shadow *shadow = shadows;
  while (shadow && (shadow->is_taken || shadow->context != context)) shadow = shadow->next;
  if (!shadow && (shadow = allocate(sizeof *shadow))) {
    *shadow = (Shadow){shadows, runtime, context};
    shadows = shadow;
    if (!(ASK(runtime, load_module, &module, shadow_ptx) &&
          ASK(runtime, module_function, &shadow->save, module, "save") &&
          ASK(runtime, module_function, &shadow->check, module, "check")))
      shadow->save = shadow->check = 0;
  }
  if (shadow) shadow->is_taken = true;
  return shadow;
}

bool saves_on_gpu(const Shadow *shadow) { return shadow->save; }

static void release(Shadow *shadow) {
  if (shadow->address) QUERY(shadow->runtime, free_device, shadow->address);
  shadow->address = shadow->size = shadow->in_step = 0;
}

void return_shadow(Shadow *shadow, bool is_last_use) {
  shadow->is_taken = false;
  if (is_last_use) release(shadow);
}

static bool has_room(const Runtime *runtime, uint64_t size) {
  size_t unused, total;
  return ASK(runtime, memory_info, &unused, &total) && size + SPARE_BYTES <= unused;
}

void shrink_shadows_for(const Runtime *runtime, uint64_t size) {
  for (Shadow *shadow = shadows; shadow; shadow = shadow->next)
    if (shadow->address && !shadow->is_taken && shadow->context == current_context(runtime) &&
        !has_room(runtime, size))
      release(shadow);
}

// Its contents are lost if it grows.
static bool reserve_on_host(const Shadow *shadow, HostBuffer *buffer, size_t size) {
  enum { MAPPED = 2 };
  if (size <= buffer->size) return true;
  size += size / 8 + PAGE_BYTES;
  if (!saves_on_gpu(shadow)) {
    free(buffer->bytes);
    buffer->bytes = malloc(size);
  } else {
    if (buffer->bytes) QUERY(shadow->runtime, free_pinned, buffer->bytes);
    if (!ASK(shadow->runtime, allocate_pinned, (void **)&buffer->bytes, size, MAPPED))
      buffer->bytes = NULL;
  }
  buffer->size = buffer->bytes ? size : 0;
  return buffer->bytes;
}

bool reserve_shadow(Shadow *shadow, size_t pages, size_t mirrored) {
  uint64_t size = (uint64_t)pages * PAGE_BYTES;
  if (!saves_on_gpu(shadow)) mirrored = pages;
  if (mirrored * PAGE_BYTES > shadow->mirror.size) shadow->in_step = 0;
  if (mirrored * PAGE_BYTES > settings()->memory_limit ||
      !reserve_on_host(shadow, &shadow->mirror, mirrored * PAGE_BYTES))
    return false;
  if (!saves_on_gpu(shadow)) return true;
  // A first launch can need much more than later ones.
  shadow->times_too_large = shadow->size > size + SPARE_BYTES ? shadow->times_too_large + 1 : 0;
  if (size <= shadow->size && shadow->times_too_large < 64) return true;
  if (size > shadow->size && !has_room(shadow->runtime, size - shadow->size)) return false;
  release(shadow);
  if (size && !ASK(shadow->runtime, allocate_device, &shadow->address, size)) return false;
  shadow->size = size;
  return true;
}

static bool send_spans(const Shadow *shadow, HostBuffer *buffer, const Pack *spans) {
  return reserve_on_host(shadow, buffer, spans->size) &&
         memcpy(buffer->bytes, spans->bytes, spans->size);
}

static bool launch(const Shadow *shadow, Handle kernel, Handle stream, const Pack *spans,
                   void **arguments) {
  return ASK(shadow->runtime, launch, kernel, spans->size / sizeof(PageSpan), 1, 1, THREADS, 1, 1,
             0, stream, arguments, NULL);
}

static bool read_span(const Shadow *shadow, const PageSpan *span, char *out) {
  if (is_pinned(span->address, span->size)) return memcpy(out, AT(span->address), span->size);
  return read_device(shadow->runtime, span->address, span->size, out);
}

bool save_pages(Shadow *shadow, Handle stream, const Pack *spans, size_t mirrored) {
  if (!spans->size) return true;
  if (!saves_on_gpu(shadow)) {
    EACH_ITEM (PageSpan, span, spans)
      if (!read_span(shadow, span, shadow->mirror.bytes + span->saved)) return false;
    return true;
  }
  uint32_t count = mirrored, in_step = shadow->in_step;
  void *arguments[] = {&shadow->pages.bytes, &shadow->address, &shadow->mirror.bytes, &count,
                       &in_step};
  bool is_sent = send_spans(shadow, &shadow->pages, spans) &&
                 launch(shadow, shadow->save, stream, spans, arguments);
  shadow->in_step = is_sent ? mirrored : 0;
  return is_sent;
}

bool start_check(Shadow *shadow, Handle stream, const Pack *spans) {
  size_t size = spans->size / sizeof(PageSpan) * sizeof(SpanResult);
  if (!size) return true;
  if (!reserve_on_host(shadow, &shadow->results, size)) return false;
  memset(shadow->results.bytes, 0, size);
  void *arguments[] = {&shadow->checked.bytes, &shadow->address, &shadow->results.bytes};
  return !saves_on_gpu(shadow) || (send_spans(shadow, &shadow->checked, spans) &&
                                   launch(shadow, shadow->check, stream, spans, arguments));
}

static SpanResult check_on_host(const PageSpan *span, const uint8_t *now, const uint8_t *before) {
  SpanResult result = {0, UINT32_MAX};
  for (uint32_t offset = 0; offset < span->size; offset += 16) {
    bool is_suspect = offset + 16 > span->size;
    for (uint32_t at = offset; !is_suspect && at < offset + 16; at += 4)
      is_suspect = may_be_non_finite(load(WORD(now), at, 4), span->dtype);
    if (is_suspect) inspect_vector(span, now, before, offset, &result);
  }
  return result;
}

const SpanResult *finish_check(Shadow *shadow, const Pack *spans) {
  SpanResult *results = (SpanResult *)shadow->results.bytes, *next = results;
  if (saves_on_gpu(shadow)) return results;
  if (!reserve_on_host(shadow, &shadow->checked, PAGE_BYTES)) return NULL;
  EACH_ITEM (PageSpan, span, spans) {
    if (!read_span(shadow, span, shadow->checked.bytes)) return NULL;
    const char *before = span->saved == NOT_SAVED ? NULL : shadow->mirror.bytes + span->saved;
    *next++ = check_on_host(span, (const uint8_t *)shadow->checked.bytes, (const uint8_t *)before);
  }
  return results;
}

SavedPages saved_pages(const Shadow *shadow, const Table *offsets, bool after_fault) {
  uint64_t mirrored = saves_on_gpu(shadow) ? shadow->in_step * PAGE_BYTES : shadow->mirror.size;
  if (after_fault || !saves_on_gpu(shadow))
    return (SavedPages){offsets, mirrored, 0, shadow->mirror.bytes, mirrored};
  return (SavedPages){offsets, shadow->size, shadow->address, shadow->mirror.bytes, mirrored};
}
