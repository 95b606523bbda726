// Cubins, fatbins and PTX: how long one is, and which globals it declares. The driver takes an
// image without a size, and has no call that lists globals.
#include <ctype.h>
#include <elf.h>
#include <stdlib.h>

#include "images.h"
#include "pack.h"

enum { WRAPPER_MAGIC = 0x466243b1, FATBIN_MAGIC = 0xba55ed50 };

typedef struct {
  uint32_t magic;
  uint16_t version, header_size;
  uint64_t size;
} Fatbin;

typedef struct {
  uint16_t kind, version;
  uint32_t header_size;
  uint64_t padded_size;
  uint32_t compressed_size, unused[5];
  uint64_t flags, also_unused, plain_size;
} FatbinEntry;

static bool has_magic(const char *image, uint32_t magic) {
  return load(WORD(image), 0, 4) == magic;
}

const char *unwrap_cuda_image(const char *image, size_t *size) {
  if (has_magic(image, WRAPPER_MAGIC)) image = AT(load(WORD(image), 8, 8));
  if (has_magic(image, FATBIN_MAGIC)) {
    Fatbin fatbin;
    memcpy(&fatbin, image, sizeof fatbin);
    *size = fatbin.header_size + fatbin.size;
  } else {
    *size = is_elf(image) ? elf_size(image) : strlen(image) + 1;
  }
  return image;
}

// A declaration such as `.visible .global .align 4 .b8 counter[16] = {…};` names one word that
// starts with neither a dot nor a digit.
static void each_ptx_global(const char *text, size_t size, VisitName *visit, void *state) {
  char *copy = strndup(text, size), *lines = copy;
  for (char *line; (line = strsep(&lines, "\n;"));) {
    bool is_variable = false;
    for (char *word; (word = strsep(&line, " \t\r[="));) {
      is_variable |= !strcmp(word, ".global") || !strcmp(word, ".const");
      if (!*word || *word == '.' || isdigit((unsigned char)*word)) continue;
      if (is_variable) visit(word, state);
      break;
    }
  }
  free(copy);
}

static void each_fatbin_global(const char *image, size_t size, VisitName *visit, void *state) {
  enum { PTX = 1, CUBIN = 2, LZ4_FLAG = 0x2000, ZSTD_FLAG = 0x8000 };
  FatbinEntry entry;
  for (size_t at = load(WORD(image), offsetof(Fatbin, header_size), 2);
       fits(at, sizeof entry, size); at += entry.header_size + entry.padded_size) {
    memcpy(&entry, image + at, sizeof entry);
    if (!entry.header_size || !fits(at + entry.header_size, entry.padded_size, size)) return;
    const char *content = image + at + entry.header_size;
    if (entry.kind != PTX && entry.kind != CUBIN) continue;
    if (!(entry.flags & (LZ4_FLAG | ZSTD_FLAG))) {
      each_cuda_global(content, entry.padded_size, visit, state);
      continue;
    }
    char *plain = malloc(entry.plain_size);
    if (plain && decompress(entry.flags & LZ4_FLAG ? LZ4 : ZSTD, content, entry.compressed_size,
                            plain, entry.plain_size))
      each_cuda_global(plain, entry.plain_size, visit, state);
    else
      note("device globals may be missing: a fatbin needs libzstd or liblz4 to be decompressed");
    free(plain);
  }
}

void each_cuda_global(const char *image, size_t size, VisitName *visit, void *state) {
  if (size < sizeof(Fatbin)) return;
  if (has_magic(image, FATBIN_MAGIC))
    each_fatbin_global(image, size, visit, state);
  else if (is_elf(image))
    each_elf_global((Span){image, size}, SHT_SYMTAB, visit, state);
  else
    each_ptx_global(image, size, visit, state);
}
