// PyTorch calls observers around each op (at::RecordFunction), as it does for its profiler. That
// changes no kernel and needs no Python. `tracer/agent/torch_layout.py` finds the offsets in
// PyTorch's structs, and checks them before anything here follows a pointer.
#include "python_agent.h"
#include "scopes.h"
#include "wrapper.h"

typedef struct {
  // In a RecordFunction.
  uint64_t thread_id, scope, name, sequence_number, inputs, outputs, forward_thread_id;
  uint64_t list_tag;  // of an IValue
  uint64_t sizes;     // in a TensorImpl
  uint64_t schema_arguments, argument_size, argument_alias, alias_is_write;
} TorchLayout;

// at::RecordFunctionCallback, which is passed by value.
typedef struct {
  void *start;
  void (*end)(const void *record, void *context);
  double sampling_probability;
  bool scopes[10], needs_inputs, needs_outputs, needs_ids;
} Observer;

enum { FUNCTION_SCOPE, BACKWARD_SCOPE };
enum { IVALUE_SIZE = 16, TENSOR_TAG = 1, LIST_ITEMS = 16, NAME_IS_SCHEMA = 32 };

static TorchLayout layout;
static void (*enable_observer)(uint64_t), (*disable_observer)(uint64_t);
static uint64_t observer_handle;

static uint64_t word_at(uint64_t base, uint64_t offset) { return *(uint64_t *)AT(base + offset); }
static uint8_t byte_at(uint64_t base, uint64_t offset) { return *(uint8_t *)AT(base + offset); }

// By c10::ScalarType.
static const struct {
  char name[16];
  int size;
} dtypes[] = {{"u8", 1},        {"i8", 1},           {"i16", 2},          {"i32", 4},
              {"i64", 8},       {"f16", 2},          {"f32", 4},          {"f64", 8},
              [9] = {"c64", 8}, {"c128", 16},        {"bool", 1},         [15] = {"bf16", 2},
              [23] = {"f8e5m2", 1}, {"f8e4m3", 1},   {"f8e5m2fnuz", 1},   {"f8e4m3fnuz", 1},
              {"u16", 2},       {"u32", 4},          {"u64", 8},          [44] = {"f8e8m0", 1},
              {"f4e2m1x2", 1}};

// False for a tensor without plain memory of its own: a sparse or a fake one, or a subclass that
// wraps others. No method is called, since a subclass can override them in Python.
EXPORT bool graphreel_read_torch_tensor(uint64_t tensor, uint64_t sizes_offset, TensorView *view) {
  enum { STORAGE = 16, DATA = 16, INLINE_RANK = 5 };
  enum { STORAGE_OFFSET = 88, DTYPE = 104, DEVICE = 106, CPU = 0 };
  uint64_t storage = word_at(tensor, STORAGE), sizes = tensor + sizes_offset;
  uint64_t data = storage ? word_at(storage, DATA) : 0, rank = word_at(sizes, 0);
  uint16_t dtype = load(sizes, DTYPE, 2);
  if (!data || rank > MAX_RANK || dtype >= sizeof dtypes / sizeof *dtypes || !dtypes[dtype].size)
    return false;
  bool is_on_host = byte_at(sizes, DEVICE) == CPU;
  // A number that Python passed to the op.
  if (is_on_host && !rank) return false;
  const int64_t *shape = AT(rank <= INLINE_RANK ? sizes + 8 : word_at(sizes, 8));
  const int64_t *strides = shape + (rank <= INLINE_RANK ? INLINE_RANK : rank);
  *view = (TensorView){data + word_at(sizes, STORAGE_OFFSET) * dtypes[dtype].size, rank,
                       is_on_host ? ON_HOST : 0};
  memcpy(view->dtype, dtypes[dtype].name, sizeof view->dtype);
  for (uint64_t axis = 0; axis < rank; axis++) {
    if (shape[axis] <= 0 || strides[axis] < 0) return false;
    view->shape[axis] = shape[axis], view->strides[axis] = strides[axis];
  }
  return true;
}

static uint32_t tag_of(uint64_t value) { return load(value, 8, 4); }

static void add_if_tensor(uint64_t value, uint32_t access) {
  TensorView view;
  if (tag_of(value) != TENSOR_TAG) return;
  if (!graphreel_read_torch_tensor(word_at(value, 0), layout.sizes, &view)) return;
  view.flags |= access;
  add_tensor(&view);
}

static void add_tensors(uint64_t value, uint32_t access) {
  if (tag_of(value) != layout.list_tag) return add_if_tensor(value, access);
  uint64_t list = word_at(value, 0), end = word_at(list, LIST_ITEMS + 8);
  for (uint64_t item = word_at(list, LIST_ITEMS); item < end; item += IVALUE_SIZE)
    add_if_tensor(item, access);
}

static uint32_t access_of(uint64_t argument) {
  uint64_t alias = word_at(argument, layout.argument_alias);
  if (alias && byte_at(alias, layout.alias_is_write)) return WRITTEN;
  // The batch norms update these, though their schemas do not say so.
  return strncmp(AT(word_at(argument, 0)), "running_", 8) ? READ : 0;
}

static void add_inputs(uint64_t record, uint64_t schema) {
  uint64_t value = word_at(record, layout.inputs), count = word_at(record, layout.inputs + 8);
  uint64_t argument = word_at(schema, layout.schema_arguments);
  uint64_t end = word_at(schema, layout.schema_arguments + 8);
  for (; count && argument < end; count--, value += IVALUE_SIZE, argument += layout.argument_size)
    if (tag_of(value) == TENSOR_TAG || tag_of(value) == layout.list_tag)
      add_tensors(value, access_of(argument));
}

// Autograd numbers the nodes that each thread makes. The forward op is the last with that number.
enum { REMEMBERED_NODES = 1 << 18 };
typedef struct {
  uint64_t thread_id;
  int64_t sequence_number;
  OpOrigin origin;
} ForwardOp;

static ForwardOp *forward_op(uint64_t thread_id, int64_t sequence_number) {
  static ForwardOp remembered[REMEMBERED_NODES];
  return &remembered[(mix(thread_id) + sequence_number) % REMEMBERED_NODES];
}

static void begin_backward(uint64_t record, const char *name, int64_t sequence_number) {
  static __thread OpOrigin last_origin;
  Op *engine_step = current_op(), *op = begin_op(AT(record), NULL);
  if (!op) return;
  uint64_t thread_id = word_at(record, layout.forward_thread_id);
  const ForwardOp *forward = forward_op(thread_id, sequence_number);
  bool is_known = forward->thread_id == thread_id && forward->sequence_number == sequence_number;
  // AccumulateGrad has no number. It runs right after the node that made its gradient.
  if (sequence_number >= 0) last_origin = is_known ? forward->origin : (OpOrigin){0};
  op->origin = last_origin;
  op->stack_at_start = current_origin().stack;
  op->backward = name;
  // After the node, its engine step adds up gradients and runs hooks, such as DDP's.
  if (engine_step && !engine_step->name)
    engine_step->origin = op->origin, engine_step->stack_at_start = op->stack_at_start;
}

static void on_op_start(const void *function) {
  static const char ENGINE_STEP[] = "autograd::engine::evaluate_function: ";
  int error_number = errno;
  uint64_t record = WORD(function), named = word_at(record, layout.name);
  bool has_schema = byte_at(record, layout.name + NAME_IS_SCHEMA);
  const char *name = AT(has_schema ? word_at(named, 0) : named);
  int64_t sequence_number = word_at(record, layout.sequence_number);
  bool is_backward = byte_at(record, layout.scope) == BACKWARD_SCOPE;
  Op *op;
  if (is_backward) {
    begin_backward(record, name, sequence_number);
  } else if (has_schema && (op = begin_op(function, name))) {
    op->is_builtin = !strncmp(name, "aten::", 6);
    add_inputs(record, named);
  } else if (!strncmp(name, ENGINE_STEP, sizeof ENGINE_STEP - 1) && (op = begin_op(function, 0))) {
    op->backward = name + sizeof ENGINE_STEP - 1;
  }
  if (!is_backward && sequence_number >= 0) {
    uint64_t thread_id = word_at(record, layout.thread_id);
    *forward_op(thread_id, sequence_number) =
        (ForwardOp){thread_id, sequence_number, current_origin()};
  }
  errno = error_number;
}

// The callback returns an empty unique_ptr, which C++ does through memory. aarch64 passes that
// memory's address in a register of its own, which C uses only for a large struct, and that would
// overrun the pointer.
static void (*probe_start)(const void *function);
__attribute__((used)) static void start_op_or_probe(const void *function) {
  (probe_start ? probe_start : on_op_start)(function);
}
#ifdef __aarch64__
void start_callback(void);
__asm__(".text\n.type start_callback, %function\nstart_callback:\n"
        "  hint 34\n  str xzr, [x8]\n  b start_op_or_probe\n");
#else
static void **start_callback(void **no_context, const void *function) {
  start_op_or_probe(function);
  *no_context = NULL;
  return no_context;
}
#endif

static void on_op_end(const void *function, void *context) {
  (void)context;
  int error_number = errno;
  uint64_t record = WORD(function), end = word_at(record, layout.outputs + 8);
  if (op_made_calls(function))
    for (uint64_t value = word_at(record, layout.outputs); value < end; value += IVALUE_SIZE)
      add_tensors(value, WRITTEN);
  end_op(function);
  errno = error_number;
}

static void switch_observer(bool on) { (on ? enable_observer : disable_observer)(observer_handle); }

// Without a `probe`, the observer is the recorder's. With one, the agent sees a few ops of its own,
// from which it learns the layout.
EXPORT uint64_t graphreel_add_torch_observer(uint64_t (*add)(Observer), void *probe, void *end) {
  probe_start = probe;
  return add((Observer){.start = start_callback,
                        .end = end,
                        .sampling_probability = 1.0,
                        .scopes = {[FUNCTION_SCOPE] = true, [BACKWARD_SCOPE] = true},
                        .needs_inputs = true,
                        .needs_outputs = true});
}

EXPORT void graphreel_observe_torch(const TorchLayout *found, void *add, void *enable,
                                    void *disable) {
  layout = *found;
  enable_observer = enable, disable_observer = disable;
  observer_handle = graphreel_add_torch_observer(add, NULL, on_op_end);
  update_observing();
  set_op_switch(switch_observer);
}

// at::TensorBase::set_data(this, data), which `tensor.data = other` calls.
void record_torch_set_data(const Watched *watched) {
  on_tensor_changed(word_at(watched->arguments[0], 0));
}
