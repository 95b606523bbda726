// The module, op and tensors of a call. A framework's file says when its ops begin and end, and
// this writes them into the calls in between. The flags are those of `spec/frameworks.py`.
#pragma once
#include "call.h"

enum { TYPE_SHIFT = 8, READ = 1, WRITTEN = 2, ON_HOST = 4 };
enum { SHARED_POOL = 1, IN_MODULE = 16 };
enum { MAX_RANK = 8 };

// `tracer/agent/recorder.py` has the same layout.
typedef struct {
  uint64_t address;
  uint32_t rank, flags;
  char dtype[16];  // filled up with null bytes
  int64_t shape[MAX_RANK], strides[MAX_RANK];  // strides count elements
} TensorView;

// Where a forward op ran. Its backward ops are shown there.
typedef struct {
  uint32_t module, stack;
} OpOrigin;

typedef struct {
  const void *key;       // what `end_op` is given
  const char *name;      // NULL for a step of the backward pass
  bool is_builtin;       // one of the framework's own, which users know by the outermost of a nest
  const char *backward;  // the autograd node
  OpOrigin origin;
  uint64_t nest;  // the same for a framework's own op and those inside it
  uint32_t module, scope;  // of the nest. The scope is 0 until its first call.
  uint32_t stack_at_start;
  size_t first_tensor, input_count, first_call;
} Op;

// Whether ops are wanted: during captures, and always with --values.
extern atomic_int graphreel_observing;
// Call it when `open_captures` has changed.
void update_observing(void);
// A framework's way to turn its reports of ops on and off.
void set_op_switch(void (*op_switch)(bool on));

// The thread's innermost op, or NULL.
Op *current_op(void);
// NULL if ops are nested too deeply.
Op *begin_op(const void *key, const char *name);
// Whether this op is the innermost one, and has made a call. Only then do its outputs matter.
bool op_made_calls(const void *key);
// READ and WRITTEN, for the innermost op's arguments that lie in a range of memory.
unsigned op_access(uint64_t address, uint64_t size);
void add_tensor(const TensorView *tensor);
void end_op(const void *key);
OpOrigin current_origin(void);
// The address of the innermost module that the thread is running, or 0.
uint64_t current_module(void);

// For a call on a stream or a new block: before it is entered, and after.
void scope_before(Call *call);
void scope_after(Call *call);
void set_tensors(Call *call, const TensorView *tensors, size_t count);
