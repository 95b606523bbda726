// Starts `tracer/agent` in the program's Python when that imports a framework, and talks to it.
#pragma once
#include <stdbool.h>
#include <stdint.h>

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
  X(void *, PyDict_GetItem, void *, void *)                                                        \
  X(void, Py_IncRef, void *)                                                                       \
  X(void *, PyErr_Occurred, void)                                                                  \
  X(void, PyErr_Clear, void)

#define DECLARE_PYTHON(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
  PYTHON_FUNCTIONS(DECLARE_PYTHON)
  const void *string_type;
} PythonFunctions;
extern PythonFunctions python_api;

// `tracer/agent/recorder.py` has the same numbers.
enum AgentRequest { NAME_MODULE, MEMBER_ASSIGNED, TENSOR_CHANGED };

bool has_agent(void);
// Takes the GIL.
void ask_agent(enum AgentRequest request, uint64_t subject, uint64_t detail);
// Whether the process has used a stream. Until then the agent must not start a journal.
extern _Atomic bool uses_gpu;
// It also updates `graphreel_observing`.
void on_gpu_use(void);

// assignments.c. The tensor object now has other memory.
void on_tensor_changed(uint64_t tensor);
