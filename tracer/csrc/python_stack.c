// A thread's Python frames cannot change while it is inside a call, so it can read them without
// the GIL, as long as it touches no reference count. Taking the GIL could deadlock.
#include <dlfcn.h>
#include <stdio.h>

#include "call.h"
#include "interpose.h"
#include "pack.h"
#include "stack.h"

enum { MAX_FRAMES = 128, MAX_NAME = 1024, NONE = -1, FIRST_INTERNAL_OWNER = 3 };

// `offsetof` values from CPython's headers.
typedef struct {
  int minor;
  int cframe, top_frame;                   // in the thread state, then in its cframe if it has one
  int previous, code, instruction, owner;  // in a frame
  int file, name, first_line, bytecode;    // in a code object
  int ascii_data, wide_data;               // in a string
} Layout;

static const Layout layouts[] = {
    {10, NONE, 24, 24, 32, 96, NONE, 104, 112, 40, NONE, 48, 72},
    {11, 56, 8, 48, 32, 56, 69, 112, 128, 72, 184, 48, 72},
    {12, 56, 0, 8, 0, 56, 70, 112, 128, 68, 192, 40, 56},
    {13, NONE, 72, 8, 0, 56, 70, 112, 128, 68, 200, 40, 56},
    {14, NONE, 72, 8, 0, 56, 74, 112, 128, 68, 208, 40, 56},
};

static struct {
  const Layout *_Atomic layout;
  void *(*thread_state)(void);
  int (*line_of)(void *code, int offset);
  int (*is_finalizing)(void);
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
  bool is_usual = python.thread_state && python.line_of && python.is_finalizing && major == 3 &&
                  !strstr(version, "free-threading") &&
                  !find_symbol(RTLD_DEFAULT, "_Py_PrintReferences");
  for (size_t index = 0; is_usual && index < sizeof layouts / sizeof *layouts; index++)
    if (layouts[index].minor == minor) python.layout = &layouts[index];
  if (!python.layout)
    note(
        "there are no Python lines: graphreel cannot read the frames of this build of Python %d.%d",
        major, minor);
}

static void pack_string(Pack *pack, const Layout *layout, uint64_t string) {
  enum { LENGTH = 16, STATE = 32, COMPACT = 1 << 5, ASCII = 1 << 6 };
  char text[MAX_NAME + 5];
  uint64_t state = load(string, STATE, 1), width = state >> 2 & 7;
  uint64_t length = state & COMPACT ? load(string, LENGTH, 8) : 0;
  uint64_t letters = string + (state & ASCII ? layout->ascii_data : layout->wide_data);
  size_t size = 0;
  for (size_t at = 0; at < length && size < MAX_NAME && width <= 4; at++)
    size += encode_utf8(load(letters, at * width, width), text + size);
  text[size] = 0;
  pack_text(pack, text);
}

typedef struct {
  uint64_t code;
  int offset;
} Frame;

static inline uint64_t member(uint64_t object, int offset, size_t width) {
  uint64_t value = 0;
  memcpy(&value, AT(object + offset), width);
  return value;
}

// A hash of the thread's frames, or 0 if it has none. They also go to `frames`, unless it is null.
__attribute__((always_inline)) static inline uint64_t walk(const Layout *layout, Frame *frames) {
  uint64_t holder = WORD(python.thread_state()), key = 0;
  if (layout->cframe != NONE) holder = load(holder, layout->cframe, 8);
  size_t count = 0;
  for (uint64_t frame = load(holder, layout->top_frame, 8); frame && count < MAX_FRAMES;
       frame = member(frame, layout->previous, 8)) {
    if (layout->owner != NONE && member(frame, layout->owner, 1) >= FIRST_INTERNAL_OWNER) continue;
    uint64_t code = member(frame, layout->code, 8) & ~3ull;
    if (!code) continue;
    int offset = layout->bytecode == NONE
                     ? 2 * member(frame, layout->instruction, 4)
                     : member(frame, layout->instruction, 8) - (code + layout->bytecode);
    if (frames) frames[count] = (Frame){code, offset};
    count++;
    // A freed code object's address can go to another, so its names and line count too.
    uint64_t place = (uint64_t)offset << 44 ^ member(code, layout->first_line, 4) << 24;
    uint64_t names = member(code, layout->file, 8) + 3 * member(code, layout->name, 8);
    key = __builtin_bswap64((key ^ code ^ place) * 0x9e3779b97f4a7c15) + names;
  }
  return key;
}

__attribute__((noinline)) static uint32_t define_python(const Layout *layout) {
  Frame frames[MAX_FRAMES + 1] = {0};
  walk(layout, frames);
  size_t count = 0;
  while (frames[count].code) count++;
  Pack pack = {0};
  pack_array(&pack, count);
  for (const Frame *frame = frames; frame < frames + count; frame++) {
    int line = python.line_of(AT(frame->code), frame->offset);
    pack_array(&pack, 3);
    pack_string(&pack, layout, load(frame->code, layout->file, 8));
    pack_string(&pack, layout, load(frame->code, layout->name, 8));
    pack_number(&pack, line > 0 ? line : 0);
  }
  return define_stack("python_stack", &pack);
}

// A constant layout lets the compiler fold its offsets into the walk.
static uint64_t key_of_stack(const Layout *layout) {
  switch (layout - layouts) {
    case 1: return walk(&layouts[1], NULL);
    case 2: return walk(&layouts[2], NULL);
    case 3: return walk(&layouts[3], NULL);
    case 4: return walk(&layouts[4], NULL);
    default: return walk(layout, NULL);
  }
}

uint32_t python_stack(Thread *thread) {
  unsigned generation = fork_generation + 1;
  if (python.looked != generation && atomic_exchange(&python.looked, generation) != generation)
    find_python();
  const Layout *layout = python.layout;
  // During shutdown, a daemon thread's state is freed under it.
  uint64_t key = layout && !python.is_finalizing() ? key_of_stack(layout) : 0;
  uint32_t number = key ? table_get(&thread->stacks, key) : 0;
  if (key && !number) table_put(&thread->stacks, key, number = define_python(layout));
  return number;
}
