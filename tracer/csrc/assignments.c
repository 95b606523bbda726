// Tells the agent when the program assigns to a name that holds a tensor. The GIL guards all this.
#include <dlfcn.h>

#include "marks.h"
#include "python_agent.h"
#include "stack.h"
#include "wrapper.h"

enum { MAX_WAITING = 4096 };

typedef struct {
  uint64_t name_id;
  uint32_t stack;
  bool is_in_module;
} Assignment;

static Table dict_ids, dicts, member_names, tensor_names, unfollowed_names;
static Assignment waiting[MAX_WAITING];
static size_t waiting_count, handled_count;
static __thread const Assignment *current_assignment;

// The framework's native object for a tensor, which can get other memory.
EXPORT void graphreel_follow_tensor(uint64_t object, uint64_t name_id) {
  if (object) table_put(&tensor_names, object, name_id);
}

EXPORT void graphreel_name_tensor(const char *name, uint64_t name_id, uint64_t flags,
                                  const TensorView *tensor, uint64_t object) {
  graphreel_follow_tensor(object, name_id);
  const Assignment *assignment = current_assignment;
  if (assignment ? assignment->is_in_module : current_module()) flags |= IN_MODULE;
  Mark mark = {name, name_id, flags, tensor ? tensor->address : 0, .tensor = tensor,
               .stack = assignment ? assignment->stack : 0};
  if (uses_gpu) record_mark(S_graphreel_name_tensor, OP_name_tensor, mark, RETURN_SLOT);
}

EXPORT void graphreel_unfollow(uint64_t name_id) { table_put(&unfollowed_names, name_id, true); }

static bool is_followed(uint64_t name_id) {
  return name_id && !table_get(&unfollowed_names, name_id);
}

static int handle_waiting(void *unused) {
  (void)unused;
  const Assignment *outer = current_assignment;
  while (handled_count < waiting_count) {
    Assignment assignment = waiting[handled_count++ % MAX_WAITING];
    current_assignment = &assignment;
    ask_agent(MEMBER_ASSIGNED, assignment.name_id, 0);
  }
  current_assignment = outer;
  return 0;
}

// Python runs it before its next call or turn of a loop. The public function would wait for the
// main thread, which may be asleep.
static void handle_soon(void) {
  static int (*add_pending_call)(void *interpreter, int (*)(void *), void *, int flags);
  if (!add_pending_call) add_pending_call = find_symbol(RTLD_DEFAULT, "_PyEval_AddPendingCall");
  if (!add_pending_call ||
      add_pending_call(python_api.PyInterpreterState_Main(), handle_waiting, NULL, 0))
    handled_count = waiting_count, note("some assignments to tensors' names are not recorded");
}

static uint64_t member_key(uint64_t dict_id, void *key) {
  return mix(mix(dict_id) ^ python_api.PyObject_Hash(key)) | 1;
}

// A callback for PyDict_AddWatcher. It must run no Python, since the dictionary is half changed.
static int on_dict_change(int event, void *dict, void *key, void *value) {
  enum { DEALLOCATED = 5, TYPE_OF_OBJECT = 8 };
  (void)value;
  if (event == DEALLOCATED) {
    uint64_t dict_id = table_put(&dict_ids, WORD(dict), 0);
    if (dict_id) table_put(&dicts, dict_id, 0);
  }
  if (!key || load(WORD(key), TYPE_OF_OBJECT, 8) != WORD(python_api.string_type)) return 0;
  uint64_t name_id = table_get(&member_names, member_key(table_get(&dict_ids, WORD(dict)), key));
  if (!is_followed(name_id) || !has_agent()) return 0;
  int error_number = errno;
  if (waiting_count - handled_count == MAX_WAITING) {
    note("more than %d assignments in a row to tensors' names are not recorded", MAX_WAITING);
  } else {
    Assignment assignment = {name_id, current_origin().stack, current_module()};
    waiting[waiting_count++ % MAX_WAITING] = assignment;
    if (waiting_count == handled_count + 1) handle_soon();
  }
  errno = error_number;
  return 0;
}

static int watcher_id, (*watch_dict)(int watcher_id, void *dict);

// False before Python 3.12, and if others have taken all of Python's few watchers.
EXPORT bool graphreel_add_dict_watcher(void) {
  int (*add)(void *callback) = find_symbol(RTLD_DEFAULT, "PyDict_AddWatcher");
  watch_dict = find_symbol(RTLD_DEFAULT, "PyDict_Watch");
  watcher_id = add ? add(on_dict_change) : -1;
  python_api.PyErr_Clear();
  return watcher_id >= 0;
}

// Returns a number for the dictionary, which a later one at its address does not share.
EXPORT uint64_t graphreel_follow_member(void *dict, void *key, uint64_t name_id) {
  static uint64_t last_dict_id;
  uint64_t dict_id = table_get(&dict_ids, WORD(dict));
  if (!dict_id) {
    watch_dict(watcher_id, dict);
    table_put(&dict_ids, WORD(dict), dict_id = ++last_dict_id);
    table_put(&dicts, dict_id, WORD(dict));
  }
  table_put(&member_names, member_key(dict_id, key), name_id);
  return dict_id;
}

// A new reference to the value, or to `missing` if the key or the whole dictionary is gone.
EXPORT void *graphreel_get_member(uint64_t dict_id, void *key, void *missing) {
  void *dict = AT(table_get(&dicts, dict_id));
  void *value = dict ? python_api.PyDict_GetItem(dict, key) : NULL;
  python_api.Py_IncRef(value = value ? value : missing);
  return value;
}

void on_tensor_changed(uint64_t tensor) {
  if (!has_agent() || !python_api.PyGILState_Check()) return;
  uint64_t name_id = table_get(&tensor_names, tensor);
  if (is_followed(name_id)) ask_agent(TENSOR_CHANGED, name_id, tensor);
}
