// Starts `tracer/agent` in the program's Python when that imports a framework, and talks to it.
#pragma once
#include <stdint.h>

// `tracer/agent/recorder.py` has the same numbers.
enum AgentRequest { NAME_MODULE, MEMBER_ASSIGNED, TENSOR_CHANGED };

// Takes the GIL.
void ask_agent(enum AgentRequest request, uint64_t first, uint64_t second, uint64_t third);
// The tensor object now has other memory.
void on_tensor_changed(uint64_t tensor);
