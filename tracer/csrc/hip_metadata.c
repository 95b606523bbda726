// No HIP call gives a kernel's argument layout, but its code object does, in a msgpack note:
// {"amdhsa.kernels": [{".name": …, ".args": [{".offset": …, ".size": …, ".value_kind": …}]}]}
#include <stdlib.h>

#include "modules.h"
#include "pack.h"

typedef struct {
  enum { SCALAR, TEXT, ARRAY, MAP } type;
  uint64_t number;  // the value, or how many bytes, items or pairs follow
  const char *text;
} Item;

// `rest.start` becomes NULL at the first thing that is not valid, and all later items are 0.
static const char *take(Span *rest, uint64_t size) {
  const char *taken = size <= rest->size ? rest->start : NULL;
  *rest = taken ? (Span){taken + size, rest->size - size} : (Span){0};
  return taken;
}

static uint64_t take_number(Span *rest, size_t width) {
  return __builtin_bswap64(load(WORD(take(rest, width)), 0, width)) >> (64 - 8 * width);
}

static Item take_text(Span *rest, uint64_t size) {
  const char *text = take(rest, size);
  return text ? (Item){TEXT, size, text} : (Item){SCALAR};
}

static Item next(Span *rest) {
  uint64_t mark = take_number(rest, 1);
  switch (mark) {
    case 0x00 ... 0x7f: return (Item){SCALAR, mark};
    case 0x80 ... 0x8f: return (Item){MAP, mark & 15};
    case 0x90 ... 0x9f: return (Item){ARRAY, mark & 15};
    case 0xa0 ... 0xbf: return take_text(rest, mark & 31);
    case 0xc0 ... 0xc3:
    case 0xe0 ... 0xff: return (Item){SCALAR};
    case 0xc4 ... 0xc6: return take_text(rest, take_number(rest, 1 << (mark - 0xc4)));
    case 0xca ... 0xd3: return (Item){SCALAR, take_number(rest, 1 << (mark & 3))};
    case 0xd9 ... 0xdb: return take_text(rest, take_number(rest, 1 << (mark - 0xd9)));
    case 0xdc ... 0xdd: return (Item){ARRAY, take_number(rest, 2 << (mark & 1))};
    case 0xde ... 0xdf: return (Item){MAP, take_number(rest, 2 << (mark & 1))};
  }
  *rest = (Span){0};
  return (Item){SCALAR};
}

static uint64_t items_in(Item item) {
  return item.type == MAP ? 2 * item.number : item.type == ARRAY ? item.number : 0;
}

// The next item, with whatever it contains skipped.
static Item whole(Span *rest) {
  Item item = next(rest);
  for (uint64_t left = items_in(item); left && rest->start; left--) left += items_in(next(rest));
  return item;
}

static bool has_prefix(Item item, const char *prefix) {
  return item.type == TEXT && item.number >= strlen(prefix) &&
         !memcmp(item.text, prefix, strlen(prefix));
}

static bool is(Item item, const char *text) {
  return item.number == strlen(text) && has_prefix(item, text);
}

#define EACH_MEMBER(rest) for (uint64_t left = next(rest).number; left && (rest)->start; left--)

// HIP fills in the hidden arguments itself. They follow the program's.
static void read_argument(Span *rest, Pack *parameters) {
  Parameter parameter = {0};
  bool is_hidden = false;
  EACH_MEMBER (rest) {
    Item key = whole(rest), value = whole(rest);
    if (is(key, ".offset")) parameter.offset = value.number;
    if (is(key, ".size")) parameter.size = value.number;
    if (is(key, ".value_kind")) is_hidden = has_prefix(value, "hidden_");
  }
  if (!is_hidden) pack_raw(parameters, &parameter, sizeof parameter);
}

static void read_kernel(Span *rest, Table *layouts) {
  Pack layout = {0};
  pack_raw(&layout, &(Layout){0}, sizeof(Layout));
  Item name = {SCALAR};
  EACH_MEMBER (rest) {
    Item key = whole(rest);
    if (is(key, ".args")) {
      EACH_MEMBER (rest) read_argument(rest, &layout);
    } else {
      Item value = whole(rest);
      if (is(key, ".name")) name = value;
    }
  }
  if (rest->start && name.text && layout.bytes) {
    ((Layout *)layout.bytes)->count = (layout.size - sizeof(Layout)) / sizeof(Parameter);
    uint64_t key = hash_text(name.text, name.number);
    free(AT(table_put(layouts, key, WORD(duplicate(layout.bytes, layout.size)))));
  }
  free(layout.bytes);
}

static void read_note(Span rest, void *layouts) {
  EACH_MEMBER (&rest) {
    if (is(whole(&rest), "amdhsa.kernels")) {
      EACH_MEMBER (&rest) read_kernel(&rest, layouts);
    } else {
      whole(&rest);
    }
  }
}

// A code object that was linked from several has a note for each.
void read_layouts(Span code_object, Table *layouts) {
  enum { METADATA_NOTE = 32 };
  each_elf_note(code_object, "AMDGPU", METADATA_NOTE, read_note, layouts);
}
