// The containers that device code comes in.
#pragma once
#include "call.h"

typedef struct {
  const char *start;
  size_t size;
} Span;

typedef void VisitName(const char *name, void *state);

static inline bool fits(uint64_t offset, uint64_t length, size_t size) {
  return offset <= size && length <= size - offset;
}

// elf_image.c
bool is_elf(const char *image);
size_t elf_size(const char *image);
// Visits the variables in the symbol tables of a type, SHT_SYMTAB or SHT_DYNSYM.
void each_elf_global(Span image, uint32_t table_type, VisitName *visit, void *state);
// Visits the content of each note of a type.
void each_elf_note(Span image, const char *owner, uint32_t type, void (*visit)(Span, void *),
                   void *state);

// cuda_image.c
// The cubin, fatbin or PTX that `image` is or wraps.
const char *unwrap_cuda_image(const char *image, size_t *size);
// Visits each name that may be a device global's. A name can come more than once.
void each_cuda_global(const char *image, size_t size, VisitName *visit, void *state);

// hip_image.c
// The code object for the current device, or nothing. The size of `image` may be an upper bound.
// The caller frees `*unpacked` when it is done with the result.
Span find_code_object(const Runtime *runtime, Span image, char **unpacked);
void each_hip_global(Span code_object, VisitName *visit, void *state);

// hip_metadata.c
// Fills a table from the hash of each kernel's name to its Layout.
void read_layouts(Span code_object, Table *layouts);

// decompress.c: with the system's own library, so false where that is missing.
// `size` may be an upper bound, except for LZ4.
enum Compression { LZ4, ZSTD, ZLIB };
bool decompress(enum Compression how, const void *data, size_t size, void *out, size_t out_size);
