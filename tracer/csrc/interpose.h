// Getting between the program and whichever runtime it loads.
#pragma once
#include "objects.h"
#include "runtime.h"
#include "spec.h"

typedef struct {
  const char *name;
  void *handed;  // the wrapper that dlsym and GetProcAddress return
  enum Vendor vendor;
} SymbolInfo;

extern const SymbolInfo symbols[SYMBOL_COUNT];
// What each of a symbol's two wrappers forwards to. A linked one is here only if every caller gets
// the same.
extern void *_Atomic linked_real[SYMBOL_COUNT], *_Atomic handed_real[SYMBOL_COUNT];

void *find_linked(enum Symbol symbol, void *caller);
static inline void *linked(enum Symbol symbol, void *caller) {
  void *real = atomic_load_explicit(&linked_real[symbol], memory_order_relaxed);
  return real ? real : find_linked(symbol, caller);
}

// dlsym as it would be without the recorder, and never one of the recorder's own functions.
void *find_symbol(void *library, const char *name);
// Says so if a library was opened with RTLD_DEEPBIND.
void note_deep_library(void);
