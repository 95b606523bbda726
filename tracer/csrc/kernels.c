#include "kernels.h"

#include <stdlib.h>

#include "pack.h"
#include "wrapper.h"

enum { MAX_PARAMETERS = 4096 };

// The program may look up thousands of kernels, so each is described only when a call uses it.
typedef struct {
  Handle handle;
  Module *module;
  bool is_library_kernel;
  Kernel *_Atomic kernel;
  char name[];
} Function;

static Table functions;
static _Atomic uint64_t cache_generation;

void forget_cached_kernels(void) { cache_generation++; }

static Function *find_function(Handle handle) {
  lock(KERNELS_LOCK);
  Function *function = AT(table_get(&functions, handle));
  unlock(KERNELS_LOCK);
  return function && function->module && function->module->is_unloaded ? NULL : function;
}

bool is_named(Handle handle) { return find_function(handle); }

static void put_function(Handle handle, Function *function) {
  lock(KERNELS_LOCK);
  uint64_t old = table_put(&functions, handle, WORD(function));
  unlock(KERNELS_LOCK);
  if (old && old != WORD(function)) forget_cached_kernels();
}

void name_kernel(Handle handle, const char *name, Module *module, bool is_library_kernel) {
  Function *function = find_function(handle);
  if (!name || (function && function->module == module && !strcmp(function->name, name))) return;
  if (!(function = allocate(sizeof *function + strlen(name) + 1))) return;
  *function = (Function){handle, module, is_library_kernel};
  strcpy(function->name, name);
  put_function(handle, function);
}

void alias_kernel(Handle handle, Handle known) { put_function(handle, find_function(known)); }

void watch_kernel_function(const Watched *watched) {
  const Thread *thread = current_thread;
  if ((int)watched->result || (thread && thread->busy)) return;
  Handle function = load(watched->arguments[0], 0, 8), known = watched->arguments[1];
  const Kernel *kernel = thread ? AT(table_get(&thread->kernels, function)) : NULL;
  if (!kernel || kernel->handle != known || thread->kernel_generation != cache_generation)
    alias_kernel(function, known);
}

// For a handle that came from a call which is not recorded, such as an enumeration.
static void ask_for_name(const Runtime *runtime, Handle handle) {
  const char *name;
  Handle owner = 0;
  if (ASK(runtime, function_name, &name, handle) && ASK(runtime, function_module, &owner, handle))
    name_kernel(handle, name, find_module(owner), false);
  else if (ASK(runtime, kernel_name, &name, handle))
    name_kernel(handle, name,
                ASK(runtime, kernel_library, &owner, handle) ? find_module(owner) : NULL, true);
}

// A module launch may be given HIP's own handle for a registered kernel, as hipLaunchByPtr does.
// HIP does not check the handle, and other calls take host addresses too, so only these ask.
static void ask_hip_for_name(const Call *call, Handle handle) {
  if (!call->runtime->name_of || !strstr(symbols[call->slot->symbol].name, "Module")) return;
  const char *name = call->runtime->name_of(handle);
  Module *module = NULL;
  lock(KERNELS_LOCK);
  EACH_ENTRY (entry, &functions) {
    const Function *known = AT(entry->value);
    if (name && known->module && !known->module->is_unloaded && !strcmp(known->name, name))
      module = known->module;
  }
  unlock(KERNELS_LOCK);
  name_kernel(handle, name, module, false);
}

static bool read_layout(const Runtime *runtime, const Function *function, Kernel *kernel) {
  const Layout *layout = find_layout(runtime, function->module, function->name);
  if (!layout || layout->count > MAX_PARAMETERS) return false;
  for (uint32_t index = 0; index < layout->count; index++) {
    Parameter parameter = layout->parameters[index];
    if (!fits(parameter.offset, parameter.size, MAX_ARGUMENT_BYTES)) return false;
    kernel->parameters[kernel->parameter_count++] = parameter;
  }
  return true;
}

static bool ask_for_layout(const Runtime *runtime, const Function *function, Kernel *kernel) {
  int (*ask)(Handle, size_t, size_t *, size_t *) =
      function->is_library_kernel ? runtime->kernel_parameter : runtime->function_parameter;
  for (size_t offset, size; ask && kernel->parameter_count < MAX_PARAMETERS;) {
    int result = ask(function->handle, kernel->parameter_count, &offset, &size);
    if (result) return result == CUDA_RESULT_INVALID_VALUE;
    if (offset + size > MAX_ARGUMENT_BYTES) break;
    kernel->parameters[kernel->parameter_count++] = (Parameter){offset, size};
  }
  return false;
}

static void define_kernel(const Kernel *kernel, const char *name) {
  Pack pack = pack_definition("kernel", 4);
  pack_number(&pack, kernel->number);
  pack_text(&pack, name);
  pack_number(&pack, kernel->module ? kernel->module->number : 0);
  if (kernel->has_layout)
    pack_array(&pack, kernel->parameter_count);
  else
    pack_nothing(&pack);
  for (uint32_t index = 0; index < kernel->parameter_count; index++) {
    pack_array(&pack, 2);
    pack_number(&pack, kernel->parameters[index].offset);
    pack_number(&pack, kernel->parameters[index].size);
  }
  pack_finish(&pack);
}

static Kernel *describe(const Runtime *runtime, const Function *function) {
  static atomic_uint last_number;
  Kernel *draft = allocate(sizeof *draft + MAX_PARAMETERS * sizeof(Parameter));
  if (!draft) return NULL;
  *draft =
      (Kernel){++last_number, fork_generation, function->name, function->module, function->handle};
  bool is_cuda = runtime->vendor == CUDA;
  if (!(draft->has_layout = (is_cuda ? ask_for_layout : read_layout)(runtime, function, draft))) {
    draft->parameter_count = 0;
    note("some kernels' arguments are not recorded: %s",
         is_cuda ? "the runtime would not give their layout (CUDA does from 12.4 on)"
                 : "their code is in a form that graphreel cannot read");
  }
  for (uint32_t index = 0; index < draft->parameter_count; index++) {
    uint32_t end = draft->parameters[index].offset + draft->parameters[index].size;
    if (end > draft->argument_size) draft->argument_size = end;
  }
  define_kernel(draft, function->name);
  Kernel *kernel = duplicate(draft, sizeof *draft + draft->parameter_count * sizeof(Parameter));
  free(draft);
  return kernel;
}

static const Kernel *look_up(Call *call, Handle handle) {
  if (!is_named(handle)) ask_for_name(call->runtime, handle);
  if (!is_named(handle)) ask_hip_for_name(call, handle);
  Function *function = find_function(handle);
  if (!function) return note("some launches name a kernel that the runtime does not know"), NULL;
  Kernel *kernel = function->kernel;
  if (!kernel || kernel->generation != fork_generation)
    function->kernel = kernel = describe(call->runtime, function);
  table_put(&call->thread->kernels, handle, WORD(kernel));
  return kernel;
}

void convert_function(Call *call, uint64_t function, uint64_t library_kernel) {
  Thread *thread = call->thread;
  Handle handle = function ? function : library_kernel;
  if (!handle) return;
  uint64_t generation = cache_generation;
  if (thread->kernel_generation != generation) table_clear(&thread->kernels);
  thread->kernel_generation = generation;
  call->kernel = AT(table_get(&thread->kernels, handle));
  if (!call->kernel) call->kernel = look_up(call, handle);
  if (call->kernel) set(call, F_kernel, call->kernel->number);
}

// `extra` alternates keys and values, up to an end mark that is 0 in CUDA and 3 in HIP.
static const char *argument_buffer(const uint64_t *extra, size_t *size) {
  enum { BUFFER = 1, BUFFER_SIZE = 2 };
  const char *buffer = NULL;
  for (; extra && (extra[0] == BUFFER || extra[0] == BUFFER_SIZE); extra += 2) {
    if (extra[0] == BUFFER)
      buffer = AT(extra[1]);
    else
      *size = load(extra[1], 0, sizeof *size);
  }
  return buffer;
}

// Most arguments are one word or half of one, which need no call.
static void copy_argument(char *out, const char *value, size_t size) {
  if (size == 8)
    memcpy(out, value, 8);
  else if (size == 4)
    memcpy(out, value, 4);
  else
    memcpy(out, value, size);
}

void convert_arguments(Call *call, uint64_t parameters, uint64_t extra) {
  const Kernel *kernel = call->kernel;
  const char *const *values = AT(parameters);
  char *out = call->thread->arguments;
  size_t given = 0, size = 0;
  const char *buffer = values ? NULL : argument_buffer(AT(extra), &given);
  if (kernel && kernel->has_layout && (values || buffer)) {
    memset(out, 0, size = kernel->argument_size);
    for (uint32_t index = 0; index < kernel->parameter_count; index++) {
      Parameter parameter = kernel->parameters[index];
      if (!values && parameter.offset >= given) continue;
      if (!values && parameter.size > given - parameter.offset)
        parameter.size = given - parameter.offset;
      const char *value = values ? values[index] : buffer + parameter.offset;
      if (value) copy_argument(out + parameter.offset, value, parameter.size);
    }
  } else if (buffer && given <= MAX_ARGUMENT_BYTES) {
    memcpy(out, buffer, size = given);
  } else if (buffer) {
    note("a kernel's arguments are not recorded: they take more than %d bytes", MAX_ARGUMENT_BYTES);
  }
  call->thread->argument_size = size;
  set_list(call, F_arguments, out, size, 1);
}
