#include "python_agent.h"

#include <dlfcn.h>
#include <stdio.h>

#include "marks.h"
#include "pack.h"
#include "wrapper.h"

#define PYTHON_FUNCTIONS(X)                                                                        \
  X(const char *, Py_GetVersion, void)                                                             \
  X(int, Py_IsInitialized, void)                                                                   \
  X(int, PyGILState_Check, void)                                                                   \
  X(void *, PyInterpreterState_Get, void)                                                          \
  X(void *, PyInterpreterState_Main, void)                                                         \
  X(void *, PyImport_GetModuleDict, void)                                                          \
  X(void *, PyDict_New, void)                                                                      \
  X(void *, PyDict_GetItemString, void *, const char *)                                            \
  X(int, PyDict_SetItemString, void *, const char *, void *)                                       \
  X(void *, PyUnicode_DecodeFSDefault, const char *)                                               \
  X(void *, PyRun_StringFlags, const char *, int, void *, void *, void *)                          \
  X(int64_t, PyObject_Hash, void *)                                                                \
  X(void *, PyErr_Occurred, void)                                                                  \
  X(void, PyErr_Clear, void)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
  PYTHON_FUNCTIONS(DECLARE)
  const void *string_type;
} python;

static const char *agent_folder;
static void (*agent)(enum AgentRequest, uint64_t, uint64_t, uint64_t);

__attribute__((constructor)) static void read_setting(void) {
  agent_folder = setting_text("AGENT");
}

static bool find_python_functions(void) {
#define FIND(result, name, ...) (python.name = find_symbol(RTLD_DEFAULT, #name)) &&
  return PYTHON_FUNCTIONS(FIND)(python.string_type = find_symbol(RTLD_DEFAULT, "PyUnicode_Type"));
}

static bool imports_a_framework(void) {
  // `tracer/agent/start.py` has the same list.
  static const char *const frameworks[] = {"torch", "cupy", "jax", "triton", "numba"};
  void *modules = python.PyImport_GetModuleDict();
  for (size_t index = 0; index < sizeof frameworks / sizeof *frameworks; index++)
    if (python.PyDict_GetItemString(modules, frameworks[index])) return true;
  return false;
}

static void start_agent(void) {
  enum { FILE_INPUT = 257, OLDEST_MINOR = 10 };
  static const char LACKS[] = "there are no names of modules, ops or tensors";
  static const char START[] =
      "with open(folder + '/start.py', 'rb') as file: source = file.read()\n"
      "exec(compile(source, '<graphreel>/start.py', 'exec'))\n"
      "start(folder)\n";
  const char *version = python.Py_GetVersion();
  int major = 0, minor = 0;
  sscanf(version, "%d.%d", &major, &minor);
  if (strstr(version, "free-threading")) return note("%s: this Python is free-threaded", LACKS);
  if (major != 3 || minor < OLDEST_MINOR)
    return note("%s: they need Python 3.%d or later", LACKS, OLDEST_MINOR);
  void *globals = python.PyDict_New(), *folder = python.PyUnicode_DecodeFSDefault(agent_folder);
  if (globals && folder && !python.PyDict_SetItemString(globals, "folder", folder) &&
      python.PyRun_StringFlags(START, FILE_INPUT, globals, globals, NULL))
    return;
  python.PyErr_Clear();
  note("%s: the program could not run graphreel's files in %s", LACKS, agent_folder);
}

// Python is about to look up an extension module's entry point, and so holds the GIL. Starting here
// needs no PYTHONPATH or sitecustomize, so it also works with -I and in an embedded interpreter.
void on_python_extension(const char *name) {
  static bool is_done, has_functions;
  if (is_done || !agent_folder || strncmp(name, "PyInit_", 7) || !settings()->journal_prefix) return;
  int error_number = errno;
  if (!has_functions) is_done = !(has_functions = find_python_functions());
  if (has_functions && python.Py_IsInitialized() && python.PyGILState_Check() &&
      python.PyInterpreterState_Get() == python.PyInterpreterState_Main() &&
      !python.PyErr_Occurred() && imports_a_framework()) {
    is_done = true;
    start_agent();
  }
  errno = error_number;
}

void ask_agent(enum AgentRequest request, uint64_t first, uint64_t second, uint64_t third) {
  // The interpreter counts as not initialized from the start of its shutdown.
  if (agent && !journal_stopped && python.Py_IsInitialized()) agent(request, first, second, third);
}

// What the agent calls

EXPORT void graphreel_set_agent(void *callback) {
  agent = callback;
  update_observing();
}

EXPORT bool graphreel_records_values(void) { return chosen.values; }

EXPORT void graphreel_note(const char *text) { note("%s", text); }

EXPORT void graphreel_define(const char *kind, const char *json) {
  if (!journal_open()) return;
  Pack pack = pack_definition(kind, 1);
  pack_text(&pack, json);
  pack_finish(&pack);
}

EXPORT void graphreel_allocate_block(uint64_t address, uint64_t size, int device) {
  Mark block = {.address = address, .size = size, .device = device, .flags = SHARED_POOL};
  record_mark(S_graphreel_allocate_block, OP_allocate_block, block, RETURN_SLOT);
}

EXPORT void graphreel_free_block(uint64_t address, uint64_t size, int device) {
  Mark block = {.address = address, .size = size, .device = device};
  record_mark(S_graphreel_free_block, OP_free_block, block, RETURN_SLOT);
}

EXPORT void graphreel_name_tensor(const char *name, uint64_t name_id, uint64_t flags,
                                  const TensorView *tensor) {
  if (current_module()) flags |= IN_MODULE;
  Mark mark = {name, name_id, flags, tensor ? tensor->address : 0, .tensor = tensor};
  record_mark(S_graphreel_name_tensor, OP_name_tensor, mark, RETURN_SLOT);
}

EXPORT void graphreel_describe_capture(uint64_t pool, const char *reason) {
  record_mark(S_graphreel_describe_capture, OP_describe_capture, (Mark){reason, pool}, RETURN_SLOT);
}

EXPORT void graphreel_skip_capture(const char *reason) {
  record_mark(S_graphreel_skip_capture, OP_skip_capture, (Mark){reason}, RETURN_SLOT);
}

// Assignments to names. The GIL guards these tables.

static Table dict_ids, member_names, tensor_names, unfollowed_names;

EXPORT void graphreel_unfollow(uint64_t name_id) { table_put(&unfollowed_names, name_id, true); }

static bool is_followed(uint64_t name_id) {
  return name_id && !table_get(&unfollowed_names, name_id);
}

static uint64_t member_key(uint64_t dict_id, void *key) {
  return mix(mix(dict_id) ^ python.PyObject_Hash(key)) | 1;
}

// A callback for PyDict_AddWatcher. It runs no Python unless the member holds a named tensor.
EXPORT int graphreel_on_dict_change(int event, void *dict, void *key, void *value) {
  enum { DEALLOCATED = 5, TYPE_OF_OBJECT = 8 };
  if (event == DEALLOCATED) table_put(&dict_ids, WORD(dict), 0);
  if (!key || load(WORD(key), TYPE_OF_OBJECT, 8) != WORD(python.string_type)) return 0;
  uint64_t dict_id = table_get(&dict_ids, WORD(dict));
  uint64_t name_id = table_get(&member_names, member_key(dict_id, key));
  if (is_followed(name_id) && !python.PyErr_Occurred())
    ask_agent(MEMBER_ASSIGNED, name_id, dict_id, WORD(value));
  return 0;
}

// Returns a number for the dictionary, which a later one at its address does not share.
EXPORT uint64_t graphreel_follow_member(void *dict, void *key, uint64_t name_id) {
  static uint64_t last_dict_id;
  uint64_t dict_id = table_get(&dict_ids, WORD(dict));
  if (!dict_id) table_put(&dict_ids, WORD(dict), dict_id = ++last_dict_id);
  table_put(&member_names, member_key(dict_id, key), name_id);
  return dict_id;
}

EXPORT void graphreel_follow_tensor(uint64_t tensor, uint64_t name_id) {
  table_put(&tensor_names, tensor, name_id);
}

void on_tensor_changed(uint64_t tensor) {
  if (!agent || !python.Py_IsInitialized() || !python.PyGILState_Check()) return;
  uint64_t name_id = table_get(&tensor_names, tensor);
  if (is_followed(name_id)) ask_agent(TENSOR_CHANGED, name_id, tensor, 0);
}
