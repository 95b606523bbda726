#include "scopes.h"

#include <pthread.h>
#include <stdlib.h>

#include "blocks.h"
#include "capture.h"
#include "python_agent.h"
#include "stack.h"

enum { MAX_DEPTH = 64, MAX_WAITING_CALLS = 1024, MAX_KERNEL_TENSORS = 256, MAX_TEXT = 4096 };
// An op starts only where the journal's chunk has this much room, so that its calls are still
// mapped when its outputs become known.
enum { ROOM_FOR_AN_OP = 24 << 10 };

typedef struct {
  const Chunk *chunk;
  uint64_t chunk_offset, chunk_first;
  uint64_t *fields;
  enum Operation operation;
} WaitingCall;

// What the agent has said about the kernel that this thread launches next.
typedef struct {
  bool is_set;
  char op[256], arguments[MAX_TEXT];
  size_t count;
  TensorView tensors[MAX_KERNEL_TENSORS];
} NextKernel;

typedef struct {
  size_t depth, call_count, tensor_count, tensor_capacity;
  Op ops[MAX_DEPTH];
  WaitingCall calls[MAX_WAITING_CALLS];
  TensorView *tensors;
  NextKernel next_kernel;
  Table known_numbers;  // of the types and scopes that this thread has used, to spare it the lock
} OpStack;

EXPORT atomic_int graphreel_observing;
static void (*switch_ops)(bool on);
static __thread OpStack *op_stack;
static pthread_key_t op_stack_key;

// Under NAMES_LOCK.
static Table module_numbers, scope_numbers, type_numbers;
static uint32_t last_module;
static _Atomic uint64_t module_call_code;

void update_observing(void) {
  lock(NAMES_LOCK);
  bool is_wanted = (chosen.values && uses_gpu) || open_captures > 0;
  if (is_wanted != atomic_exchange(&graphreel_observing, is_wanted) && switch_ops)
    switch_ops(is_wanted);
  unlock(NAMES_LOCK);
}

void set_op_switch(void (*op_switch)(bool on)) {
  lock(NAMES_LOCK);
  (switch_ops = op_switch)(graphreel_observing);
  unlock(NAMES_LOCK);
}

static void free_op_stack(void *stack) {
  op_stack = NULL;
  free(((OpStack *)stack)->tensors);
  table_clear(&((OpStack *)stack)->known_numbers);
  free(stack);
}

static void make_key(void) { pthread_key_create(&op_stack_key, free_op_stack); }

static OpStack *own_op_stack(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!op_stack && (op_stack = allocate(sizeof *op_stack))) {
    pthread_once(&once, make_key);
    pthread_setspecific(op_stack_key, op_stack);
  }
  return op_stack;
}

static uint32_t known_number(uint64_t key) {
  return op_stack ? table_get(&op_stack->known_numbers, key) : 0;
}

static uint32_t remember_number(uint64_t key, uint32_t number) {
  if (op_stack) table_put(&op_stack->known_numbers, key, number);
  return number;
}

// Modules

static uint32_t module_number(uint64_t module) {
  if (!module) return 0;
  lock_to_read(NAMES_LOCK);
  uint32_t number = table_get(&module_numbers, module);
  unlock_after_reading(NAMES_LOCK);
  return number;
}

uint64_t current_module(void) { return module_call_code ? python_local(module_call_code) : 0; }

// A Python function whose first argument is the module that runs.
EXPORT void graphreel_set_module_call(uint64_t code) { module_call_code = code; }

EXPORT void graphreel_name_module(uint64_t module, const char *path) {
  static Table path_numbers;
  uint64_t key = hash_name(path) + fork_generation;
  lock(NAMES_LOCK);
  uint32_t number = table_get(&path_numbers, key);
  if (!number && journal_open()) {
    table_put(&path_numbers, key, number = ++last_module);
    Pack pack = pack_definition("module_path", 2);
    pack_number(&pack, number);
    pack_text(&pack, path);
    pack_finish(&pack);
  }
  table_put(&module_numbers, module, number);
  unlock(NAMES_LOCK);
}

EXPORT void graphreel_forget_module(uint64_t module) {
  lock(NAMES_LOCK);
  table_put(&module_numbers, module, 0);
  unlock(NAMES_LOCK);
}

// This takes the GIL, so it runs only where the program's Python has just called the framework.
static uint32_t learn_current_module(void) {
  uint64_t module = current_module();
  uint32_t number = module_number(module);
  if (number || !module) return number;
  ask_agent(NAME_MODULE, module, 0);
  return module_number(module);
}

static uint32_t current_module_number(void) { return module_number(current_module()); }

OpOrigin current_origin(void) {
  Thread *thread = current_thread;
  return (OpOrigin){current_module_number(), thread && !thread->busy ? python_stack(thread) : 0};
}

// Tensors

static uint32_t type_number(const TensorView *tensor) {
  uint64_t dtype = WORD(tensor->dtype);
  uint64_t key = mix(mix(load(dtype, 0, 8)) ^ load(dtype, 8, 8)) + 2 * fork_generation;
  for (uint32_t axis = 0; axis < tensor->rank; axis++)
    key = mix(key ^ tensor->shape[axis] ^ mix(tensor->strides[axis] + 1));
  uint32_t number = known_number(key |= 1);
  if (number) return number;
  lock(NAMES_LOCK);
  if (!(number = table_get(&type_numbers, key))) {
    table_put(&type_numbers, key, number = type_numbers.used + 1);
    Pack pack = pack_definition("tensor_type", 4);
    pack_number(&pack, number);
    pack_text(&pack, tensor->dtype);
    pack_array(&pack, tensor->rank);
    for (uint32_t axis = 0; axis < tensor->rank; axis++) pack_number(&pack, tensor->shape[axis]);
    pack_array(&pack, tensor->rank);
    for (uint32_t axis = 0; axis < tensor->rank; axis++) pack_number(&pack, tensor->strides[axis]);
    pack_finish(&pack);
  }
  unlock(NAMES_LOCK);
  return remember_number(key, number);
}

void set_tensors(Call *call, const TensorView *tensors, size_t count) {
  enum { FEW = 32 };
  if (!count || !has_field(call, F_tensors)) return;
  if (chosen.trigger) describe_blocks(tensors, count);
  uint64_t few[2 * FEW], *words = count <= FEW ? few : allocate(2 * count * sizeof *words);
  // A block has only the tensor that starts in it.
  uint64_t block = call->operation == OP_allocate_block ? get(call, F_address) : 0;
  size_t used = 0;
  for (const TensorView *tensor = tensors; words && tensor < tensors + count; tensor++) {
    if (block && tensor->address != block) continue;
    words[used++] = tensor->address;
    words[used++] = (uint64_t)type_number(tensor) << TYPE_SHIFT | tensor->flags;
  }
  if (used) set_list(call, F_tensors, words, used, sizeof *words);
  if (words != few) free(words);
}

void add_tensor(const TensorView *tensor) {
  OpStack *stack = op_stack;
  if (stack->tensor_count == stack->tensor_capacity) {
    size_t capacity = 2 * stack->tensor_capacity + 64;
    TensorView *larger = realloc(stack->tensors, capacity * sizeof *larger);
    if (!larger) return;
    stack->tensors = larger, stack->tensor_capacity = capacity;
  }
  stack->tensors[stack->tensor_count++] = *tensor;
}

// An op in place returns the input that it wrote, and that may have got another shape.
static size_t merge_outputs(TensorView *tensors, size_t inputs, size_t count) {
  size_t kept = inputs;
  for (size_t output = inputs; output < count; output++) {
    size_t input = 0;
    while (input < inputs &&
           (tensors[input].address != tensors[output].address || !(tensors[input].flags & WRITTEN)))
      input++;
    tensors[input < inputs ? input : kept++] = tensors[output];
  }
  return kept;
}

// Ops

Op *current_op(void) {
  return op_stack && op_stack->depth ? &op_stack->ops[op_stack->depth - 1] : NULL;
}

static void make_room(void) {
  Thread *thread = current_thread;
  if (!thread || thread->busy || journal_stopped) return;
  Cursor *cursor = &thread->cursor;
  if (cursor->chunk && cursor->back - cursor->front < ROOM_FOR_AN_OP) journal_advance(cursor);
}

Op *begin_op(const void *key, const char *name) {
  OpStack *stack = own_op_stack();
  if (!stack) return NULL;
  if (stack->depth == MAX_DEPTH) {
    note("ops that are nested more than %d deep have an outer op's name and tensors", MAX_DEPTH);
    return NULL;
  }
  const Op *outer = current_op();
  bool starts_nest = name && (!outer || !outer->name || !outer->is_builtin);
  uint32_t module = starts_nest ? learn_current_module() : 0;
  if (starts_nest) {
    stack->next_kernel.is_set = false;
    if (!stack->call_count) make_room();
  }
  Op *op = &stack->ops[stack->depth++];
  *op = outer ? *outer : (Op){0};
  static _Atomic uint64_t last_nest;
  if (starts_nest) op->nest = ++last_nest, op->module = module, op->scope = 0;
  op->key = key, op->name = name, op->is_builtin = false;
  op->first_tensor = stack->tensor_count, op->first_call = stack->call_count;
  return op;
}

unsigned op_access(uint64_t address, uint64_t size) {
  unsigned access = 0;
  for (size_t index = current_op()->first_tensor; index < op_stack->tensor_count; index++) {
    const TensorView *tensor = &op_stack->tensors[index];
    // Where the schema does not say, the op may do both.
    if (tensor->address - address < size)
      access |= tensor->flags & (READ | WRITTEN) ?: READ | WRITTEN;
  }
  return access;
}

bool op_made_calls(const void *key) {
  Op *op = current_op();
  if (!op || op->key != key || op->first_call == op_stack->call_count) return false;
  op->input_count = op_stack->tensor_count - op->first_tensor;
  return true;
}

static void add_outputs_to_calls(OpStack *stack, const Op *op) {
  Thread *thread = current_thread;
  TensorView *tensors = stack->tensors + op->first_tensor;
  size_t count = stack->tensor_count - op->first_tensor;
  if (!thread || thread->busy || journal_stopped || count == op->input_count) return;
  count = merge_outputs(tensors, op->input_count, count);
  const Cursor *cursor = &thread->cursor;
  for (size_t index = op->first_call; index < stack->call_count; index++) {
    const WaitingCall *waiting = &stack->calls[index];
    if (waiting->chunk != cursor->chunk || waiting->chunk_offset != cursor->file_offset ||
        waiting->chunk_first != cursor->first) {
      note("the first calls of an op with over %d KiB of calls lack its output tensors",
           ROOM_FOR_AN_OP >> 10);
      continue;
    }
    Call call = {.thread = thread,
                 .fields = waiting->fields,
                 .operation = waiting->operation,
                 .field_indices = operations[waiting->operation].field_indices};
    set_tensors(&call, tensors, count);
  }
}

void end_op(const void *key) {
  OpStack *stack = op_stack;
  // Inner ops that ended on another thread are still on the stack.
  size_t depth = stack ? stack->depth : 0;
  while (depth && stack->ops[depth - 1].key != key) depth--;
  if (!depth) return;
  const Op *op = &stack->ops[depth - 1];
  if (depth == stack->depth && op->first_call < stack->call_count) add_outputs_to_calls(stack, op);
  stack->depth = depth - 1;
  stack->tensor_count = op->first_tensor, stack->call_count = op->first_call;
}

// `arguments` are the names of the kernel's parameters, with commas between them.
EXPORT void graphreel_describe_kernel(const char *op, const char *arguments,
                                      const TensorView *tensors, size_t count) {
  if (!own_op_stack()) return;
  learn_current_module();
  NextKernel *next = &op_stack->next_kernel;
  next->is_set = true;
  if (count > MAX_KERNEL_TENSORS)
    note("only the first %d tensors of a kernel have a dtype and shape", MAX_KERNEL_TENSORS);
  next->count = count < MAX_KERNEL_TENSORS ? count : MAX_KERNEL_TENSORS;
  memcpy(next->tensors, tensors, next->count * sizeof *tensors);
  strncpy(next->op, op, sizeof next->op - 1);
  next->arguments[0] = 0;
  if (strlen(arguments) < MAX_TEXT)
    strcpy(next->arguments, arguments);
  else
    note("a kernel's arguments have no names, as those take %d bytes or more", MAX_TEXT);
}

// Calls

static uint32_t scope_number(uint32_t module, const char *op, const char *backward,
                             const char *arguments) {
  if (!module && !*op && !*backward && !*arguments) return 0;
  uint64_t key = mix(module + ((uint64_t)fork_generation << 32) + hash_name(op));
  if (*backward) key = mix(key ^ hash_name(backward));
  if (*arguments) key = mix(key + hash_name(arguments));
  uint32_t number = known_number(key |= 1);
  if (number) return number;
  lock(NAMES_LOCK);
  if (!(number = table_get(&scope_numbers, key))) {
    table_put(&scope_numbers, key, number = scope_numbers.used + 1);
    Pack pack = pack_definition("scope", 5);
    pack_number(&pack, number);
    pack_number(&pack, module);
    pack_text(&pack, op);
    pack_text(&pack, backward);
    pack_text(&pack, arguments);
    pack_finish(&pack);
  }
  unlock(NAMES_LOCK);
  return remember_number(key, number);
}

// The user's line called aten::linear, and not the aten::mm inside it.
static Op *shown_op(Op *op) {
  while (op && op->is_builtin && op > op_stack->ops && op[-1].is_builtin) op--;
  return op;
}

static uint32_t current_scope(const NextKernel *next) {
  Op *op = shown_op(current_op());
  // A framework's own op calls no module, so all its calls have one scope.
  bool is_fixed = op && op->is_builtin && !next;
  if (is_fixed && op->scope) return op->scope;
  uint32_t module = is_fixed ? op->module : current_module_number();
  if (!module && op) module = op->origin.module;
  const char *name = op && op->name ? op->name : next ? next->op : "";
  const char *backward = op && op->backward ? op->backward : "";
  uint32_t scope = scope_number(module, name, backward, next ? next->arguments : "");
  return is_fixed ? op->scope = scope : scope;
}

void scope_before(Call *call) {
  OpStack *stack = op_stack;
  const Op *op = current_op();
  NextKernel *next =
      stack && stack->next_kernel.is_set && call->kernel ? &stack->next_kernel : NULL;
  set(call, F_scope, current_scope(next));
  if (next) {
    next->is_set = false;
    return set_tensors(call, next->tensors, next->count);
  }
  if (!op || !op->name || !has_field(call, F_tensors)) return;
  // The inputs go in at once, in case the op never ends.
  set_tensors(call, stack->tensors + op->first_tensor, stack->tensor_count - op->first_tensor);
  const Cursor *cursor = &call->thread->cursor;
  if (stack->call_count < MAX_WAITING_CALLS)
    stack->calls[stack->call_count++] = (WaitingCall){cursor->chunk, cursor->file_offset,
                                                      cursor->first, call->fields, call->operation};
  else
    note("the calls after the first %d of one op lack its output tensors", MAX_WAITING_CALLS);
}

// A backward op has its forward op's line, unless the user's own Python made the call.
void scope_after(Call *call) {
  const Op *op = current_op();
  if (op && op->origin.stack && python_stack(call->thread) == op->stack_at_start)
    call->slot->stack = op->origin.stack;
}
