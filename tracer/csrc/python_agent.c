#include "python_agent.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "marks.h"
#include "pack.h"
#include "wrapper.h"

PythonFunctions python_api;
static const char *agent_folder;
static void (*agent)(enum AgentRequest, uint64_t, uint64_t);

__attribute__((constructor)) static void read_setting(void) {
  agent_folder = setting_text("AGENT");
}

static bool find_python_functions(void) {
#define FIND(result, name, ...) (python_api.name = find_symbol(RTLD_DEFAULT, #name)) &&
  return PYTHON_FUNCTIONS(FIND)(python_api.string_type = find_symbol(RTLD_DEFAULT, "PyUnicode_Type"));
}

// Definitions from before the first use of a GPU, under NAMES_LOCK.
typedef struct Waiting {
  struct Waiting *next;
  char kind[32], text[];
} Waiting;
static Waiting *first_waiting, **last_waiting = &first_waiting;
_Atomic bool uses_gpu;

static void define_now(const char *kind, const char *text) {
  if (!journal_open()) return;
  Pack pack = pack_definition(kind, 1);
  pack_text(&pack, text);
  pack_finish(&pack);
}

EXPORT void graphreel_define(const char *kind, const char *text) {
  Waiting *waiting;
  lock(NAMES_LOCK);
  if (uses_gpu) {
    define_now(kind, text);
  } else if ((waiting = allocate(sizeof *waiting + strlen(text) + 1))) {
    strncpy(waiting->kind, kind, sizeof waiting->kind - 1);
    strcpy(waiting->text, text);
    *last_waiting = waiting, last_waiting = &waiting->next;
  }
  unlock(NAMES_LOCK);
}

static void note_no_names(const char *reason) {
  char text[256];
  snprintf(text, sizeof text, "there are no names of modules, ops or tensors: %s", reason);
  graphreel_define("note", text);
}

void on_gpu_use(void) {
  lock(NAMES_LOCK);
  uses_gpu = true;
  for (Waiting *next; first_waiting; first_waiting = next) {
    define_now(first_waiting->kind, first_waiting->text);
    next = first_waiting->next;
    free(first_waiting);
  }
  unlock(NAMES_LOCK);
  update_observing();
}

static bool imports_a_framework(void) {
  // The packages that have the extension modules of those in `tracer/agent/start.py`.
  static const char *const frameworks[] = {"torch", "cupy", "jax", "jaxlib", "triton", "numba"};
  void *modules = python_api.PyImport_GetModuleDict();
  for (size_t index = 0; index < sizeof frameworks / sizeof *frameworks; index++)
    if (python_api.PyDict_GetItemString(modules, frameworks[index])) return true;
  return false;
}

static void start_agent(void) {
  enum { FILE_INPUT = 257, OLDEST_MINOR = 10 };
  static const char START[] =
      "with open(folder + '/start.py', 'rb') as file: source = file.read()\n"
      "exec(compile(source, '<graphreel>/start.py', 'exec'))\n"
      "start(folder)\n";
  const char *version = python_api.Py_GetVersion();
  int major = 0, minor = 0;
  sscanf(version, "%d.%d", &major, &minor);
  if (strstr(version, "free-threading")) return note_no_names("this Python is free-threaded");
  if (major != 3 || minor < OLDEST_MINOR) return note_no_names("they need Python 3.10 or later");
  void *globals = python_api.PyDict_New();
  void *folder = globals ? python_api.PyUnicode_DecodeFSDefault(agent_folder) : NULL;
  if (folder && !python_api.PyDict_SetItemString(globals, "folder", folder) &&
      python_api.PyRun_StringFlags(START, FILE_INPUT, globals, globals, NULL))
    return;
  python_api.PyErr_Clear();
  note_no_names("the program cannot read graphreel's files");
}

// Python is about to look up an extension module's entry point, and so holds the GIL. Starting here
// needs no PYTHONPATH or sitecustomize, so it also works with -I and in an embedded interpreter.
void on_python_extension(const char *name) {
  static bool is_done, has_functions;
  if (is_done || !agent_folder || strncmp(name, "PyInit_", 7) || !settings()->journal_prefix) return;
  int error_number = errno;
  if (!has_functions) is_done = !(has_functions = find_python_functions());
  if (has_functions && python_api.Py_IsInitialized() && python_api.PyGILState_Check() &&
      python_api.PyInterpreterState_Get() == python_api.PyInterpreterState_Main() &&
      !python_api.PyErr_Occurred() && imports_a_framework()) {
    is_done = true;
    start_agent();
  }
  errno = error_number;
}

// The interpreter counts as not initialized from the start of its shutdown.
bool has_agent(void) { return agent && !journal_stopped && python_api.Py_IsInitialized(); }

void ask_agent(enum AgentRequest request, uint64_t subject, uint64_t detail) {
  if (has_agent()) agent(request, subject, detail);
}

// What the agent calls

EXPORT void graphreel_set_agent(void *callback) {
  agent = callback;
}

EXPORT bool graphreel_records_values(void) { return chosen.values; }

void graphreel_name_module(uint64_t module, const char *path);

// The paths follow each other, each with its null byte.
EXPORT void graphreel_name_modules(size_t count, const uint64_t *modules, const char *paths) {
  for (size_t index = 0; uses_gpu && index < count; index++, paths += strlen(paths) + 1)
    graphreel_name_module(modules[index], paths);
}

EXPORT void graphreel_allocate_block(uint64_t address, uint64_t size, int device) {
  Mark block = {.address = address, .size = size, .device = device, .flags = SHARED_POOL};
  record_mark(S_graphreel_allocate_block, OP_allocate_block, block, RETURN_SLOT);
}

EXPORT void graphreel_free_block(uint64_t address, uint64_t size, int device) {
  Mark block = {.address = address, .size = size, .device = device};
  record_mark(S_graphreel_free_block, OP_free_block, block, RETURN_SLOT);
}

EXPORT void graphreel_describe_capture(uint64_t pool, const char *reason) {
  record_mark(S_graphreel_describe_capture, OP_describe_capture, (Mark){reason, pool}, RETURN_SLOT);
}

EXPORT void graphreel_skip_capture(const char *reason) {
  if (!uses_gpu) return;
  record_mark(S_graphreel_skip_capture, OP_skip_capture, (Mark){reason}, RETURN_SLOT);
}
