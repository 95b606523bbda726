// Cubins, fatbins and PTX: how long one is, and which globals it declares. The driver takes an
// image without a size, and has no call that lists globals.
#include <ctype.h>
#include <elf.h>
#include <stdlib.h>

#include "modules.h"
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

typedef void Visit(const char *, void *);

static bool has_magic(const char *image, uint32_t magic) {
  return load(WORD(image), 0, 4) == magic;
}
static bool is_elf(const char *image) { return !strncmp(image, ELFMAG, SELFMAG); }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static Elf64_Shdr section_of(const char *image, const Elf64_Ehdr *header, size_t index) {
  Elf64_Shdr section;
  memcpy(&section, image + header->e_shoff + index * header->e_shentsize, sizeof section);
  return section;
}

// The tables of sections and segments come last in a cubin, but other tools may order them freely.
static size_t elf_size(const char *image) {
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  size_t size = larger(header.e_shoff + header.e_shnum * header.e_shentsize,
                       header.e_phoff + header.e_phnum * header.e_phentsize);
  for (size_t index = 0; index < header.e_shnum; index++) {
    Elf64_Shdr section = section_of(image, &header, index);
    bool has_content = section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC;
    if (has_content) size = larger(size, section.sh_offset + section.sh_size);
  }
  return size;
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

static bool fits(uint64_t offset, uint64_t length, size_t size) {
  return offset <= size && length <= size - offset;
}

static void each_elf_global(const char *image, size_t size, Visit *visit, void *state) {
  Elf64_Ehdr header;
  if (size < sizeof header) return;
  memcpy(&header, image, sizeof header);
  if (!fits(header.e_shoff, header.e_shnum * header.e_shentsize, size)) return;
  for (size_t index = 0; index < header.e_shnum; index++) {
    Elf64_Shdr table = section_of(image, &header, index);
    if (table.sh_type != SHT_SYMTAB || table.sh_link >= header.e_shnum) continue;
    Elf64_Shdr names = section_of(image, &header, table.sh_link);
    if (!fits(table.sh_offset, table.sh_size, size) || !fits(names.sh_offset, names.sh_size, size))
      continue;
    for (size_t at = 0; at + sizeof(Elf64_Sym) <= table.sh_size; at += sizeof(Elf64_Sym)) {
      Elf64_Sym symbol;
      memcpy(&symbol, image + table.sh_offset + at, sizeof symbol);
      bool is_variable =
          ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_shndx && symbol.st_size;
      if (is_variable && symbol.st_name < names.sh_size)
        visit(image + names.sh_offset + symbol.st_name, state);
    }
  }
}

// A declaration such as `.visible .global .align 4 .b8 counter[16] = {…};` names one word that
// starts with neither a dot nor a digit.
static void each_ptx_global(const char *text, size_t size, Visit *visit, void *state) {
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

static void each_fatbin_global(const char *image, size_t size, Visit *visit, void *state) {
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

void each_cuda_global(const char *image, size_t size, Visit *visit, void *state) {
  if (size < sizeof(Fatbin)) return;
  if (has_magic(image, FATBIN_MAGIC))
    each_fatbin_global(image, size, visit, state);
  else if (is_elf(image))
    each_elf_global(image, size, visit, state);
  else
    each_ptx_global(image, size, visit, state);
}
