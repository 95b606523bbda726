// Cubins and AMD's code objects are both ELF files.
#include <elf.h>

#include "images.h"

bool is_elf(const char *image) { return !strncmp(image, ELFMAG, SELFMAG); }

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static Elf64_Shdr section_of(const char *image, const Elf64_Ehdr *header, size_t index) {
  Elf64_Shdr section;
  memcpy(&section, image + header->e_shoff + index * header->e_shentsize, sizeof section);
  return section;
}

// The tables of sections and segments usually come last, but a tool may order them freely.
size_t elf_size(const char *image) {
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

static bool read_header(Span image, Elf64_Ehdr *header) {
  if (image.size < sizeof *header) return false;
  memcpy(header, image.start, sizeof *header);
  return header->e_shentsize >= sizeof(Elf64_Shdr) &&
         fits(header->e_shoff, (size_t)header->e_shnum * header->e_shentsize, image.size);
}

static Span content_of(Span image, Elf64_Shdr section) {
  if (!fits(section.sh_offset, section.sh_size, image.size)) return (Span){0};
  return (Span){image.start + section.sh_offset, section.sh_size};
}

void each_elf_global(Span image, uint32_t table_type, VisitName *visit, void *state) {
  Elf64_Ehdr header;
  if (!read_header(image, &header)) return;
  for (size_t index = 0; index < header.e_shnum; index++) {
    Elf64_Shdr section = section_of(image.start, &header, index);
    if (section.sh_type != table_type || section.sh_link >= header.e_shnum) continue;
    Span table = content_of(image, section);
    Span names = content_of(image, section_of(image.start, &header, section.sh_link));
    for (size_t at = 0; at + sizeof(Elf64_Sym) <= table.size; at += sizeof(Elf64_Sym)) {
      Elf64_Sym symbol;
      memcpy(&symbol, table.start + at, sizeof symbol);
      bool is_variable =
          ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_shndx && symbol.st_size;
      if (is_variable && symbol.st_name < names.size) visit(names.start + symbol.st_name, state);
    }
  }
}

static size_t padded(size_t size) { return (size + 3) / 4 * 4; }

void each_elf_note(Span image, const char *owner, uint32_t type, void (*visit)(Span, void *),
                   void *state) {
  Elf64_Ehdr header;
  if (!read_header(image, &header)) return;
  for (size_t index = 0; index < header.e_shnum; index++) {
    Elf64_Shdr section = section_of(image.start, &header, index);
    Span notes = section.sh_type == SHT_NOTE ? content_of(image, section) : (Span){0};
    Elf64_Nhdr note;
    for (size_t at = 0; fits(at, sizeof note, notes.size);) {
      memcpy(&note, notes.start + at, sizeof note);
      size_t name = at + sizeof note, content = name + padded(note.n_namesz);
      if (!fits(content, note.n_descsz, notes.size)) break;
      if (note.n_type == type && note.n_namesz &&
          !strncmp(notes.start + name, owner, note.n_namesz))
        visit((Span){notes.start + content, note.n_descsz}, state);
      at = content + padded(note.n_descsz);
    }
  }
}
