// A thread's Python frames cannot change while it is inside a call, so it can read them without
// the GIL, as long as it touches no reference count. Taking the GIL could deadlock.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "call.h"
#include "interpose.h"
#include "pack.h"
#include "stack.h"

enum { NONE = -1, FIRST_INTERNAL_OWNER = 3, TAG_BITS = 3 };

// `offsetof` values from CPython's headers.
typedef struct {
  int minor;
  bool is_free_threaded;
  int cframe, top_frame;                           // in the thread state, then in its cframe
  int previous, code, instruction, owner, locals;  // in a frame
  int file, name, first_line, bytecode;            // in a code object
  int ascii_data, wide_data, kind_bit;             // in a string
  int tlbc_index, tlbc;  // in a frame and in a code object, if each thread copies the bytecode
} Layout;

static const Layout layouts[] = {
    {10, false, NONE, 24, 24, 32, 96, NONE, 352, 104, 112, 40, NONE, 48, 72, 2},
    {11, false, 56, 8, 48, 32, 56, 69, 72, 112, 128, 72, 184, 48, 72, 2},
    {12, false, 56, 0, 8, 0, 56, 70, 72, 112, 128, 68, 192, 40, 56, 2},
    {13, false, NONE, 72, 8, 0, 56, 70, 72, 112, 128, 68, 200, 40, 56, 2},
    {14, false, NONE, 72, 8, 0, 56, 74, 80, 112, 128, 68, 208, 40, 56, 2},
    {15, false, NONE, 72, 8, 0, 56, 74, 80, 112, 128, 68, 208, 40, 56, 2},
    {13, true, NONE, 72, 8, 0, 56, 70, 72, 128, 144, 84, 216, 56, 72, 2},
    {14, true, NONE, 72, 8, 0, 56, 78, 80, 128, 144, 84, 232, 56, 72, 8, 72, 224},
    {15, true, NONE, 72, 8, 0, 56, 78, 80, 128, 144, 84, 232, 56, 72, 8, 72, 224},
};

static struct {
  const Layout *_Atomic layout;
  void *(*_Atomic thread_state)(void);
  int (*_Atomic line_of)(void *code, int offset);
  int (*_Atomic is_finalizing)(void);
  atomic_uint looked;  // 1 + the fork generation that has looked for an interpreter
} python;

static void find_python(void) {
  const char *(*version_text)(void) = find_symbol(RTLD_DEFAULT, "Py_GetVersion");
  if (!version_text) return;
  const char *version = version_text();
  int major = 0, minor = 0;
  sscanf(version, "%d.%d", &major, &minor);
  Pack pack = pack_definition("python", 1);
  pack_text(&pack, version);
  pack_finish(&pack);
  python.thread_state = find_symbol(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
  python.line_of = find_symbol(RTLD_DEFAULT, "PyCode_Addr2Line");
  python.is_finalizing =
      find_symbol(RTLD_DEFAULT, minor < 13 ? "_Py_IsFinalizing" : "Py_IsFinalizing");
  bool is_free_threaded = find_symbol(RTLD_DEFAULT, "_Py_MergeZeroLocalRefcount");
  bool is_usual = python.thread_state && python.line_of && python.is_finalizing && major == 3 &&
                  !find_symbol(RTLD_DEFAULT, "_Py_PrintReferences");
  for (const Layout *each = layouts; each < layouts + sizeof layouts / sizeof *layouts; each++)
    if (is_usual && each->minor == minor && each->is_free_threaded == is_free_threaded)
      python.layout = each;
  if (!python.layout)
    note(
        "there are no Python lines: graphreel cannot read the frames of this build of Python %d.%d",
        major, minor);
}

// NULL if the thread's frames cannot be read.
static inline const Layout *readable_layout(void) {
  // Threads that come at the same time all look, so that none has to wait or to do without.
  if (python.looked != fork_generation + 1) find_python(), python.looked = fork_generation + 1;
  const Layout *layout = python.layout;
  // During shutdown, a daemon thread's state is freed under it.
  return layout && !python.is_finalizing() ? layout : NULL;
}

static inline uint64_t member(uint64_t object, int offset, size_t width) {
  uint64_t value = 0;
  memcpy(&value, AT(object + offset), width);
  return value;
}

static inline uint64_t top_frame(const Layout *layout) {
  uint64_t state = WORD(python.thread_state());
  if (layout->cframe != NONE) state = load(state, layout->cframe, 8);
  return load(state, layout->top_frame, 8);
}

// 0 for a frame of the interpreter's own.
static inline uint64_t code_of(const Layout *layout, uint64_t frame) {
  if (layout->owner != NONE && member(frame, layout->owner, 1) >= FIRST_INTERNAL_OWNER) return 0;
  return member(frame, layout->code, 8) & ~(uint64_t)TAG_BITS;
}

#define EACH_FRAME(frame, code, layout)                                                \
  for (uint64_t frame = top_frame(layout), code, depth = 0;                            \
       frame && depth < MAX_STACK_FRAMES; frame = member(frame, layout->previous, 8)) \
    if ((code = code_of(layout, frame)) && ++depth)

// The size of PyObject, after which a string or a bytes object has its length.
static int header_size(const Layout *layout) { return layout->is_free_threaded ? 32 : 16; }

static void pack_string(Pack *pack, const Layout *layout, uint64_t string) {
  enum { KIND = 7, COMPACT = 8, ASCII = 16, STATE_AFTER_HEADER = 16 };
  uint64_t state = load(string, header_size(layout) + STATE_AFTER_HEADER, 2) >> layout->kind_bit;
  uint64_t width = state & KIND;
  uint64_t length = state & COMPACT && width <= 4 ? load(string, header_size(layout), 8) : 0;
  uint64_t letters = string + (state & ASCII ? layout->ascii_data : layout->wide_data);
  char *text = allocate(4 * length + 1), *end = text;
  for (size_t at = 0; text && at < length; at++)
    end += encode_utf8(load(letters, at * width, width), end);
  pack_text(pack, text);
  free(text);
}

// In bytes from the start of the bytecode.
static int64_t instruction_offset(const Layout *layout, uint64_t frame, uint64_t code) {
  if (layout->bytecode == NONE) return 2 * (int)member(frame, layout->instruction, 4);
  uint64_t bytecode = code + layout->bytecode, copies;
  uint64_t index = layout->tlbc ? member(frame, layout->tlbc_index, 4) : 0;
  // A new thread may replace the list of copies at any time.
  while (index) {
    copies = __atomic_load_n((uint64_t *)AT(code + layout->tlbc), __ATOMIC_ACQUIRE);
    bytecode = __atomic_load_n((uint64_t *)AT(copies) + 1 + index, __ATOMIC_ACQUIRE);
    if (copies == __atomic_load_n((uint64_t *)AT(code + layout->tlbc), __ATOMIC_ACQUIRE)) break;
  }
  return member(frame, layout->instruction, 8) - bytecode;
}

static int signed_varint(const uint8_t *byte) {
  unsigned value = *byte & 63;
  for (int shift = 6; *byte++ & 64 && shift < 32; shift += 6) value |= (*byte & 63u) << shift;
  return value & 1 ? -(int)(value >> 1) : (int)(value >> 1);
}

// Reads co_linetable, as Objects/locations.md describes it. Without the GIL, PyCode_Addr2Line
// may read tables that another thread is changing, or take a lock that needs an attached thread.
static int line_at(const Layout *layout, uint64_t code, int64_t offset) {
  enum { ONE_LINE = 10, NO_COLUMNS = 13, NO_LOCATION = 15, ENTRY_START = 128 };
  if (layout->minor == 10) return python.line_of(AT(code), offset);
  int line = member(code, layout->first_line, 4);
  uint64_t table = member(code, layout->name + 8, 8) + header_size(layout);
  const uint8_t *byte = AT(table + 16), *end = byte + member(table, 0, 8);
  for (int kind = 0; offset >= 0; byte++) {
    if (byte == end) return 0;
    if (!(*byte & ENTRY_START)) continue;
    kind = *byte >> 3 & 15;
    if (kind >= ONE_LINE && kind != NO_LOCATION)
      line += kind < NO_COLUMNS ? kind - ONE_LINE : signed_varint(byte + 1);
    if ((offset -= 2 * ((*byte & 7) + 1)) < 0 && kind == NO_LOCATION) return 0;
  }
  return line;
}

__attribute__((noinline)) static uint32_t define_python(const Layout *layout) {
  Pack pack = {0};
  size_t count = 0;
  EACH_FRAME (frame, code, layout) {
    int line = line_at(layout, code, instruction_offset(layout, frame, code));
    pack_array(&pack, 3);
    pack_string(&pack, layout, member(code, layout->file, 8));
    pack_string(&pack, layout, member(code, layout->name, 8));
    pack_number(&pack, line > 0 ? line : 0);
    count++;
  }
  return define_stack("python_stack", &pack, count);
}

// 0 if the thread has no frames.
__attribute__((always_inline)) static inline uint64_t hash_frames(const Layout *layout) {
  uint64_t key = 0;
  EACH_FRAME (frame, code, layout) {
    uint64_t instruction = member(frame, layout->instruction, layout->bytecode == NONE ? 4 : 8);
    // A freed code object's address can go to another, so its names and line count too.
    uint64_t location = instruction << 44 ^ member(code, layout->first_line, 4) << 24;
    uint64_t names = member(code, layout->file, 8) + 3 * member(code, layout->name, 8);
    key = __builtin_bswap64((key ^ code ^ location) * 0x9e3779b97f4a7c15) + names;
  }
  return key;
}

// A constant layout lets the compiler fold its offsets into the walk.
static uint64_t hash_stack(const Layout *layout) {
  switch (layout - layouts) {
    case 1: return hash_frames(&layouts[1]);
    case 2: return hash_frames(&layouts[2]);
    case 3: return hash_frames(&layouts[3]);
    case 4: return hash_frames(&layouts[4]);
    case 5: return hash_frames(&layouts[5]);
    default: return hash_frames(layout);
  }
}

uint32_t python_stack(Thread *thread) {
  const Layout *layout = readable_layout();
  uint64_t key = layout ? hash_stack(layout) : 0;
  uint32_t number = key ? table_get(&thread->stacks, key) : 0;
  if (key && !number) table_put(&thread->stacks, key, number = define_python(layout));
  return number;
}

uint64_t python_local(uint64_t wanted_code) {
  const Layout *layout = readable_layout();
  if (!layout) return 0;
  EACH_FRAME (frame, code, layout)
    if (code == wanted_code) return member(frame, layout->locals, 8) & ~(uint64_t)TAG_BITS;
  return 0;
}
