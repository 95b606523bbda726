// The recorder is preloaded, so linked calls reach its exports first. Every other way to a
// function starts with dlsym, so it wraps that too. It never loads a runtime itself: each wrapper
// forwards to the very function that the program would have got.
#include <dlfcn.h>
#include <stdlib.h>

#include "pack.h"
#include "run_status.h"
#include "wrapper.h"

typedef void *Dlsym(void *, const char *);

void *_Atomic linked_real[SYMBOL_COUNT], *_Atomic handed_real[SYMBOL_COUNT];

// Sanitizers call dlsym while they start, before code that they have instrumented can run.
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

EARLY static Dlsym *real_dlsym(void) {
  static Dlsym *_Atomic real;
  if (!real) real = dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);
  return real;
}

// Another preloaded tool may wrap dlsym too, and must still see what the program asks for.
EARLY static Dlsym *next_dlsym(void) {
  static Dlsym *_Atomic next;
  if (!next) next = real_dlsym()(RTLD_NEXT, "dlsym");
  return next;
}

void *find_symbol(void *library, const char *name) {
  void *found = real_dlsym()(library, name);
  if (!found) dlerror();
  return is_own_code(found) ? NULL : found;
}

// Closes the library again, so that the program can still unload it.
static void *find_once(void *library, const char *name) {
  void *found = library ? find_symbol(library, name) : NULL;
  if (library) dlclose(library);
  return found;
}

// A tail call leaves no sign of the library that made it, so any that has the symbol must do.
static void *find_anywhere(const char *name) {
  Pack paths = loaded_paths();
  void *first = NULL;
  for (size_t at = 0; at < paths.size; at += strlen(paths.bytes + at) + 1) {
    void *found = find_once(dlopen(paths.bytes + at, RTLD_LAZY | RTLD_NOLOAD), name);
    if (!first) first = found;
    if (found && found != first)
      note("two runtimes have %s, and a call that may mean either went to %s", name,
           object_at(first).path);
  }
  dlerror();
  free(paths.bytes);
  return first;
}

// A library opened with RTLD_LOCAL finds its dependencies where RTLD_NEXT does not look, and two
// such libraries can each bring a runtime of their own.
typedef struct Caller {
  struct Caller *next;
  Object object;
  void *_Atomic real[SYMBOL_COUNT];
} Caller;

static Caller *caller_at(const void *address) {
  static Caller *_Atomic callers;
  Caller *caller = callers;
  while (caller && !holds(&caller->object, address)) caller = caller->next;
  if (caller || !(caller = allocate(sizeof *caller))) return caller;
  caller->object = object_at(address);
  caller->next = callers;
  while (!atomic_compare_exchange_strong(&callers, &caller->next, caller)) continue;
  return caller;
}

static uint64_t absent(void) { return CUDA_RESULT_SHARED_OBJECT_SYMBOL_NOT_FOUND; }

static void *resolve(enum Symbol symbol, const void *address) {
  const char *name = symbols[symbol].name;
  void *real = find_symbol(RTLD_NEXT, name);
  bool is_global = real;
  if (!real) real = find_once(library_of(address), name);
  if (!real) real = find_anywhere(name);
  if (real) library_of(real);
  if (is_global) linked_real[symbol] = real;
  return real;
}

void *find_linked(enum Symbol symbol, void *address) {
  int error = errno;
  Caller *caller = caller_at(address);
  void *real = caller ? caller->real[symbol] : NULL;
  if (!real && (real = resolve(symbol, address)) && caller) caller->real[symbol] = real;
  errno = error;
  return real ? real : (void *)absent;
}

static void *hand_out(enum Symbol symbol, void *real) {
  void *known = NULL;
  if (atomic_compare_exchange_strong(&handed_real[symbol], &known, real)) library_of(real);
  if (!known || known == real) return symbols[symbol].handed;
  note("calls can have bypassed the recorder: a second runtime is loaded, %s",
       object_at(real).path);
  return real;
}

// Without strcmp or bsearch, which a sanitizer that is starting has taken over and cannot yet
// serve.
EARLY static const SymbolInfo *symbol_named(const char *name) {
  for (size_t low = 0, high = SYMBOL_COUNT; low < high;) {
    size_t middle = (low + high) / 2, at = 0;
    const char *known = symbols[middle].name;
    while (name[at] && name[at] == known[at]) at++;
    if (name[at] == known[at]) return &symbols[middle];
    if (name[at] < known[at])
      high = middle;
    else
      low = middle + 1;
  }
  return NULL;
}

static void *wrapping_dlsym(void *library, const char *name) {
  enum Symbol symbol = symbol_named(name) - symbols;
  void *found = next_dlsym()(library, name);
  if (is_own_code(found)) {
    found = find_symbol(RTLD_NEXT, name);
    if (!found) found = find_once(library_of(__builtin_return_address(0)), name);
    // The recorder's own export must not make an absent runtime look present.
    // This sets dlerror, and is no tail call, as "next" would then count from the program.
    if (!found) found = real_dlsym()(RTLD_NEXT, name);
  }
  return found ? hand_out(symbol, found) : NULL;
}

// python_agent.c. Python holds the GIL while it looks for an extension module's PyInit function.
__attribute__((weak)) void on_python_extension(const char *name);

// The real dlsym looks at its return address to know who asks, so the recorder's dlsym is a few
// instructions that call this and jump to the result. See cpu.h.
EARLY __attribute__((used)) Dlsym *choose_dlsym(void *library, const char *name) {
  if (name && name[0] == 'P' && name[1] == 'y' && name[2] == 'I' && on_python_extension)
    on_python_extension(name);
  return library != RTLD_NEXT && name && symbol_named(name) ? wrapping_dlsym : next_dlsym();
}

static char deep_library[256];

void note_deep_library(void) {
  if (*deep_library)
    note("calls can have bypassed the recorder: %s was opened with RTLD_DEEPBIND", deep_library);
}

// The real dlopen too looks at its return address, for the folders to search.
EARLY __attribute__((used)) void *choose_dlopen(const char *path, int flags) {
  static void *_Atomic next;
  if (!next) next = real_dlsym()(RTLD_NEXT, "dlopen");
  // Such a library finds the driver's functions, and dlsym, before the recorder's.
  if (path && flags & RTLD_DEEPBIND && !*deep_library) {
    strncpy(deep_library, basename(path), sizeof deep_library - 1);
    status_deep_library(deep_library);
    if (journal_header) note_deep_library();
  }
  return next;
}

// The runtime has already picked the variant, so the address says which export it is.
void wrap_entry_point(const Watched *watched) {
  static void *_Atomic exports[SYMBOL_COUNT];
  static atomic_bool listed[VENDOR_COUNT];
  const char *name = AT(watched->arguments[0]);
  void **entry_point = AT(watched->arguments[1]);
  if ((int)watched->result || !entry_point || !*entry_point || is_own_code(*entry_point)) return;
  enum Vendor vendor = symbols[watched->symbol].vendor;
  if (!listed[vendor]) {
    void *library = library_of(*entry_point);
    for (enum Symbol symbol = 0; symbol < SYMBOL_COUNT; symbol++)
      if (symbols[symbol].vendor == vendor)
        exports[symbol] = find_symbol(library, symbols[symbol].name);
    listed[vendor] = true;
  }
  for (enum Symbol symbol = 0; symbol < SYMBOL_COUNT; symbol++) {
    if (exports[symbol] != *entry_point) continue;
    *entry_point = hand_out(symbol, *entry_point);
    return;
  }
  if (name && symbol_named(name))
    note("calls of %s bypass the recorder, which does not know this runtime's variant", name);
}
