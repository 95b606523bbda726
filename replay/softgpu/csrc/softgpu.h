// A stand-in for libhsa-runtime64: one pretend GPU whose memory is host memory.
// Copies and fills take effect; every other kernel is recorded and skipped.
#pragma once

#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include <cstdint>
#include <cstring>
#include <mutex>
#include <string>

namespace softgpu {

constexpr hsa_status_t kOk = HSA_STATUS_SUCCESS;
constexpr hsa_agent_t kCpu{1};
constexpr hsa_agent_t kGpu{2};

// HIP calls in from its own static destructors, so no global here may ever be destroyed.
template <class T>
T& immortal() {
  static T* instance = new T;
  return *instance;
}

// Answers a get_info query. The caller's buffer has no size: T must be the documented type.
template <class T>
hsa_status_t answer(void* out, const T& value) {
  std::memcpy(out, &value, sizeof value);
  return kOk;
}

template <class T, class Handle>
T* from_handle(Handle h) {
  return reinterpret_cast<T*>(h.handle);
}

inline uint64_t to_handle(const void* object) { return reinterpret_cast<uint64_t>(object); }

// agents.cpp
uint64_t now_ns();
hsa_status_t unknown_query(const char* function, int attribute);
// Ends the process, since going on would leave memory wrong. The exit code tells a replay that this
// is no crash of HIP's; softgpu/diagnosis.py has the same number.
constexpr int kUnsupportedExitCode = 86;
[[noreturn]] void stop_unsupported(const std::string& what);

// memory.cpp
constexpr uint64_t kDeviceMemorySize = 192ull << 30;
uint64_t device_memory_in_use();
hsa_status_t allocate_device_memory(size_t size, void** out);

// signals.cpp. One lock guards signals, queues and pending copies.
using DeviceLock = std::unique_lock<std::mutex>;
DeviceLock lock_device();
hsa_signal_t make_signal(hsa_signal_value_t value);
hsa_signal_value_t signal_value(hsa_signal_t signal);
bool satisfies(hsa_signal_value_t value, uint32_t condition, hsa_signal_value_t operand);
void complete(hsa_signal_t signal);  // needs the lock; a null signal is ignored
void advance(const DeviceLock&);     // runs all work that can run, then wakes waiters
void release_hold(const DeviceLock&);  // for when HIP waits for work that is held

// queues.cpp; needs the lock. Returns true if a queue waits on plain memory and must be polled.
bool run_ready_work();

// loader.cpp. A dispatch packet's kernel_object is a pointer to one of these.
struct Symbol {
  std::string name;  // without the ".kd" of a kernel descriptor
  bool is_kernel;
  char* address;
  uint32_t size;  // of the arguments for a kernel, of the object for a variable
};

// kernels.cpp. Returns false if the kernel is a wait whose condition does not hold yet.
// `progress` is 0 at a packet's first try, and keeps how far a batch of operations has come.
bool run_kernel(const hsa_kernel_dispatch_packet_t& packet, unsigned& progress);

struct Pitched {
  char* base;
  uint64_t row_pitch;
  uint64_t slice_pitch;
};
struct Extent {
  uint64_t width;  // bytes
  uint64_t height;
  uint64_t depth;
};
void copy_box(Pitched dst, Pitched src, Extent extent);

// trace.cpp; all need the lock.
constexpr int64_t kNoQueue = -1;
void trace_on_queue(int64_t queue);  // names the queue of the lines that follow
void trace_signal(const char* op, hsa_signal_t signal);
void trace_release();
void trace_map(const void* dst, size_t size);
void trace_kernel(const Symbol& kernel, const hsa_kernel_dispatch_packet_t& packet);
void trace_copy(const void* dst, const void* src, Extent extent);
void trace_fill(const void* dst, const void* pattern, size_t pattern_size, Extent extent);

}  // namespace softgpu
