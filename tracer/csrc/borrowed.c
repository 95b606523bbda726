// A kernel node's getter returns pointers to the node's own arguments, and a write through them
// changes the graph with no call. Before a graph is used, each such change is recorded as a call
// that sets the node, so that the trace holds what the node really has.
#include <stdlib.h>

#include "kernels.h"
#include "wrapper.h"

typedef struct {
  Handle function;
  const Kernel *kernel;
  uint64_t hash;  // of the arguments that the trace holds
} Loan;

typedef struct {
  uint64_t words[CUDA_KERNEL_NODE_SIZE / 8];
} KernelNode;
_Static_assert(HIP_KERNEL_NODE_SIZE <= sizeof(KernelNode), "HIP's struct must fit too");

atomic_bool any_loans;
// Node to Loan, under CONTENTS_LOCK. An entry outlives its node. That does no harm, since only
// live nodes are looked up, and what is recorded is always the runtime's own answer.
static Table loans;

#define MEMBER(runtime, node, name, width)                                                       \
  load(WORD(node), (runtime)->vendor == CUDA ? CUDA_KERNEL_NODE_##name : HIP_KERNEL_NODE_##name, \
       width)

static Handle function_of(const Runtime *runtime, const KernelNode *node) {
  Handle function = MEMBER(runtime, node, function, 8);
  if (function || runtime->vendor != CUDA) return function;
  return load(WORD(node), CUDA_KERNEL_NODE_library_kernel, 8);
}

static uint64_t hash_arguments(const Runtime *runtime, const KernelNode *node,
                               const Kernel *kernel) {
  const char *const *values = AT(MEMBER(runtime, node, parameters, 8));
  uint64_t hash = 0;
  for (uint32_t index = 0; values && index < kernel->parameter_count; index++)
    if (values[index]) hash = mix(hash) + hash_text(values[index], kernel->parameters[index].size);
  return hash;
}

static Loan find_loan(Handle node) {
  lock_to_read(CONTENTS_LOCK);
  const Loan *found = AT(table_get(&loans, node));
  Loan loan = found ? *found : (Loan){0};
  unlock_after_reading(CONTENTS_LOCK);
  return loan;
}

static void keep_loan(Handle node, Loan loan) {
  lock(CONTENTS_LOCK);
  any_loans = true;
  free(AT(table_put(&loans, node, WORD(duplicate(&loan, sizeof loan)))));
  unlock(CONTENTS_LOCK);
}

// After a getter, and after a call that sets a node. A second getter must not hide a change that
// was made since the first.
void loan_after(Call *call) {
  Handle handle = get(call, F_node);
  bool is_getter = call->operation == OP_get_kernel_node;
  Loan loan = find_loan(handle);
  KernelNode node = {0};
  if (call->result || !(is_getter || loan.kernel)) return;
  if (!ASK(call->runtime, kernel_node, handle, &node)) return;
  Handle function = function_of(call->runtime, &node);
  if (is_getter && loan.kernel && loan.function == function) return;
  if (is_getter) convert_function(call, function, 0);
  if (!call->kernel) return;
  keep_loan(handle,
            (Loan){function, call->kernel, hash_arguments(call->runtime, &node, call->kernel)});
}

static void record_change(Runtime *runtime, Handle handle, const KernelNode *node,
                          const uintptr_t *return_slot) {
  Call call;
  if (!call_open(&call, NO_VENDOR, NULL)) return;
  call.runtime = runtime;
  call_begin(&call, S_borrowed_write, OP_set_kernel_node, false);
  set(&call, F_node, handle);
#define COPY(name) set(&call, F_##name, MEMBER(runtime, node, name, 4))
  COPY(grid_x), COPY(grid_y), COPY(grid_z), COPY(block_x), COPY(block_y), COPY(block_z);
  COPY(shared_bytes);
  convert_function(&call, function_of(runtime, node), 0);
  convert_arguments(&call, MEMBER(runtime, node, parameters, 8), 0);
  call_enter(&call, return_slot);
  call_returned(&call, 0);
  contents_after(&call);
  call_close(&call);
}

static bool ask_for_parameters(const Runtime *runtime, Handle handle, KernelNode *node) {
  enum { KERNEL_NODE = 0 };
  int type;
  return ASK(runtime, node_type, handle, &type) && type == KERNEL_NODE &&
         ASK(runtime, kernel_node, handle, node);
}

static void record_changes(Runtime *runtime, Handle graph, const uintptr_t *return_slot) {
  size_t count;
  Handle *nodes = list_nodes(runtime, graph, &count);
  for (size_t index = 0; index < count; index++) {
    Handle inner = graph_inside(runtime, nodes[index]);
    if (inner) record_changes(runtime, inner, return_slot);
    Loan loan = find_loan(nodes[index]);
    KernelNode node = {0};
    if (!loan.kernel || !ask_for_parameters(runtime, nodes[index], &node)) continue;
    if (function_of(runtime, &node) != loan.function) continue;
    uint64_t hash = hash_arguments(runtime, &node, loan.kernel);
    if (hash == loan.hash) continue;
    keep_loan(nodes[index], (Loan){loan.function, loan.kernel, hash});
    record_change(runtime, nodes[index], &node, return_slot);
  }
  free(nodes);
}

void loans_ahead(enum Vendor vendor, void *real, Handle graph, const uintptr_t *return_slot) {
  const Thread *thread = current_thread;
  if (!graph || journal_stopped || (thread && thread->busy)) return;
  int error_number = errno;
  record_changes(runtime_of(vendor, real), graph, return_slot);
  errno = error_number;
}
