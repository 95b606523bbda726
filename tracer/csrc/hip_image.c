// Finds the code object inside what HIP is given: a bare one, Clang's bundle of one for each
// architecture, or such a bundle compressed.
#include <elf.h>
#include <stdlib.h>

#include "images.h"
#include "pack.h"

#define BUNDLE_MAGIC "__CLANG_OFFLOAD_BUNDLE__"
#define TARGET_PREFIX "amdgcn-amd-amdhsa-"

static bool starts_with(Span span, const char *prefix) {
  return span.size >= strlen(prefix) && !strncmp(span.start, prefix, strlen(prefix));
}

// After "CCOB" come the version and the method, then the total size (not in version 1), the plain
// size and a hash. Version 3 widens the sizes.
static Span inflate_bundle(Span image, char **unpacked) {
  enum { SIZES = 8, HASH_SIZE = 8, LARGEST_HEADER = 32, LAST_VERSION = 3 };
  uint64_t start = WORD(image.start), version = load(start, 4, 2), method = load(start, 6, 2);
  if (image.size < LARGEST_HEADER || !version || version > LAST_VERSION || method > 1)
    return (Span){0};
  size_t width = version == 3 ? 8 : 4, plain_at = version == 1 ? SIZES : SIZES + width;
  size_t header = plain_at + width + HASH_SIZE, plain_size = load(start, plain_at, width);
  size_t total = version == 1 ? image.size : load(start, SIZES, width);
  if (total < header || total > image.size || !(*unpacked = malloc(plain_size))) return (Span){0};
  if (decompress(method ? ZSTD : ZLIB, image.start + header, total - header, *unpacked, plain_size))
    return (Span){*unpacked, plain_size};
  note("a compressed HIP fat binary could not be read: that needs %s", method ? "libzstd" : "libz");
  return (Span){0};
}

// An entry's name is like "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-", and a device's architecture
// like "gfx90a:sramecc+:xnack-". 0 means no device code. Any architecture beats that, as a generic
// target may be the one that runs, and they lay out arguments alike.
static int suitability(Span entry_name, const char *architecture) {
  char name[256] = "";
  memcpy(name, entry_name.start, entry_name.size < sizeof name ? entry_name.size : sizeof name - 1);
  char *target = strstr(name, TARGET_PREFIX);
  if (!target) return 0;
  target += strlen(TARGET_PREFIX);
  target += *target == '-';
  const char *processor = strsep(&target, ":");
  size_t length = strcspn(architecture, ":");
  if (strlen(processor) != length || strncmp(processor, architecture, length))
    return strstr(processor, "generic") ? 2 : 1;
  for (const char *feature; (feature = strsep(&target, ":"));)
    if (!strstr(architecture, feature)) return 3;
  return 4;
}

// A count, then for each entry its offset, its size, and its name after the name's length.
static Span choose_entry(Span bundle, const char *architecture) {
  enum { ENTRY_SIZE = 24 };
  size_t at = strlen(BUNDLE_MAGIC) + 8;
  uint64_t start = WORD(bundle.start), count = at <= bundle.size ? load(start, at - 8, 8) : 0;
  Span chosen = {0};
  for (int best = 0; count-- && fits(at, ENTRY_SIZE, bundle.size);) {
    uint64_t offset = load(start, at, 8), size = load(start, at + 8, 8);
    Span name = {bundle.start + at + ENTRY_SIZE, load(start, at + 16, 8)};
    if (!fits(at + ENTRY_SIZE, name.size, bundle.size) || !fits(offset, size, bundle.size)) break;
    at += ENTRY_SIZE + name.size;
    int score = size >= sizeof(Elf64_Ehdr) ? suitability(name, architecture) : 0;
    if (score <= best || !is_elf(bundle.start + offset)) continue;
    best = score;
    chosen = (Span){bundle.start + offset, size};
  }
  return chosen;
}

Span find_code_object(const Runtime *runtime, Span image, char **unpacked) {
  *unpacked = NULL;
  if (starts_with(image, "CCOB")) image = inflate_bundle(image, unpacked);
  if (starts_with(image, BUNDLE_MAGIC)) {
    char architecture[ARCHITECTURE_SIZE];
    find_architecture(runtime, current_device(runtime), architecture);
    return choose_entry(image, architecture);
  }
  if (!starts_with(image, ELFMAG)) return (Span){0};
  size_t size = elf_size(image.start);
  return (Span){image.start, size < image.size ? size : image.size};
}

typedef struct {
  VisitName *visit;
  void *state;
} Visitor;

// A dot marks a kernel's descriptor or a managed variable's first value.
static void visit_variable(const char *name, void *state) {
  const Visitor *visitor = state;
  const char *suffix = strrchr(name, '.');
  bool is_internal = suffix && (!strcmp(suffix, ".kd") || !strcmp(suffix, ".managed"));
  if (!is_internal && strstr(name, "__hip_cuid_") != name) visitor->visit(name, visitor->state);
}

// Only what the loader exports: HIP aborts when it is asked for a local variable.
void each_hip_global(Span code_object, VisitName *visit, void *state) {
  each_elf_global(code_object, SHT_DYNSYM, visit_variable, &(Visitor){visit, state});
}
