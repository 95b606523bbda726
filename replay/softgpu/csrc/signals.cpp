// Signals, and the thread that calls their handlers (HIP runs host nodes from those).
// There is no device thread: whoever changes a signal runs the work that this unblocks.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <thread>
#include <utility>

#include "softgpu.h"

using namespace softgpu;

namespace {

struct Handler {
  hsa_signal_t signal;
  hsa_signal_condition_t condition;
  hsa_signal_value_t operand;
  hsa_amd_signal_handler function;
  void* argument;
};

struct Device {
  std::mutex mutex;
  std::condition_variable changed;
  std::list<Handler> handlers;
  bool needs_polling = false;
  bool held = false;
  bool in_handler = false;
  bool exiting = false;
  std::thread::id handler_thread;
  std::once_flag thread_started;
};

// HIP casts a handle to amd_signal_t to read timestamps, so the layout is not ours to choose.
amd_signal_t& state_of(hsa_signal_t signal) { return *from_handle<amd_signal_t>(signal); }

void store(hsa_signal_t signal, hsa_signal_value_t value) {
  __atomic_store_n(&state_of(signal).value, value, __ATOMIC_RELEASE);
}

bool is_due(const Handler& handler) {
  return satisfies(signal_value(handler.signal), handler.condition, handler.operand);
}

[[noreturn]] void serve_handlers() {
  Device& device = immortal<Device>();
  auto lock = lock_device();
  device.handler_thread = std::this_thread::get_id();
  for (;;) {
    auto due = std::find_if(device.handlers.begin(), device.handlers.end(), is_due);
    if (due != device.handlers.end()) {
      const Handler handler = *due;
      device.handlers.erase(due);
      const hsa_signal_value_t value = signal_value(handler.signal);
      device.in_handler = true;
      lock.unlock();  // a handler calls back into this library
      const bool keep = handler.function(value, handler.argument);
      lock.lock();
      device.in_handler = false;
      if (keep) device.handlers.push_back(handler);
      device.changed.notify_all();
    } else if (device.needs_polling) {
      device.changed.wait_for(lock, std::chrono::milliseconds(1));
      advance(lock);
    } else {
      device.changed.wait(lock);
    }
  }
}

// At exit, HIP 7 frees what its handlers use without waiting for them. It also needs them to go on
// running. So from then on, a thread that finds work done first waits for the handlers of that work.
// The wait has a limit, because a handler can be a host function that never returns.
void finish_handlers_if_exiting(DeviceLock& lock) {
  Device& device = immortal<Device>();
  if (!device.exiting || std::this_thread::get_id() == device.handler_thread) return;
  device.exiting = device.changed.wait_for(lock, std::chrono::seconds(3), [&] {
    return !device.in_handler && std::none_of(device.handlers.begin(), device.handlers.end(), is_due);
  });
}

void begin_exit() {
  auto lock = lock_device();
  immortal<Device>().exiting = true;
  finish_handlers_if_exiting(lock);
}

// Detached and never stopped: it sleeps on immortal state while the process exits.
void start_handler_thread() {
  std::call_once(immortal<Device>().thread_started, [] {
    std::thread(serve_handlers).detach();
    static const pid_t owner = getpid();
    // It runs before HIP's destructors, which were registered earlier. A forked child has no thread.
    std::atexit([] {
      if (getpid() == owner) begin_exit();
    });
  });
}

}  // namespace

DeviceLock softgpu::lock_device() { return DeviceLock(immortal<Device>().mutex); }

hsa_signal_t softgpu::make_signal(hsa_signal_value_t value) {
  auto* state = new amd_signal_t{};
  state->kind = AMD_SIGNAL_KIND_USER;
  state->value = value;
  return {to_handle(state)};
}

hsa_signal_value_t softgpu::signal_value(hsa_signal_t signal) {
  return __atomic_load_n(&state_of(signal).value, __ATOMIC_ACQUIRE);
}

bool softgpu::satisfies(hsa_signal_value_t value, uint32_t condition, hsa_signal_value_t operand) {
  switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ:
      return value == operand;
    case HSA_SIGNAL_CONDITION_NE:
      return value != operand;
    case HSA_SIGNAL_CONDITION_LT:
      return value < operand;
    default:
      return value >= operand;
  }
}

void softgpu::complete(hsa_signal_t signal) {
  if (!signal.handle) return;
  amd_signal_t& state = state_of(signal);
  state.start_ts = now_ns();
  state.end_ts = state.start_ts + 1;
  store(signal, signal_value(signal) - 1);
}

void softgpu::advance(const DeviceLock&) {
  Device& device = immortal<Device>();
  device.needs_polling = !device.held && run_ready_work();
  if (device.needs_polling) start_handler_thread();
  device.changed.notify_all();
}

void softgpu::release_hold(const DeviceLock& lock) {
  if (!std::exchange(immortal<Device>().held, false)) return;
  trace_release();
  advance(lock);
}

// While held, work piles up as on a busy GPU. Otherwise HIP finds every signal already done and
// leaves out the barriers between streams, and no query ever says "not ready".
extern "C" void softgpu_hold(int held) {
  auto lock = lock_device();
  immortal<Device>().held = held;
  advance(lock);
}

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t*,
                               hsa_signal_t* out) {
  return answer(out, make_signal(value));
}

hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t*,
                                   uint64_t, hsa_signal_t* out) {
  return answer(out, make_signal(value));
}

// Never freed, because a pending handler may still name it. That costs 64 bytes a signal.
hsa_status_t hsa_signal_destroy(hsa_signal_t) { return kOk; }

hsa_status_t hsa_amd_signal_value_pointer(hsa_signal_t signal, volatile hsa_signal_value_t** out) {
  *out = &state_of(signal).value;
  return kOk;
}

hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal) {
  auto lock = lock_device();
  finish_handlers_if_exiting(lock);
  return signal_value(signal);
}

void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  auto lock = lock_device();
  store(signal, value);
}

void hsa_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value) {
  auto lock = lock_device();
  // Streams share queues, so two threads can ring one doorbell out of order.
  const bool doorbell = state_of(signal).kind == AMD_SIGNAL_KIND_DOORBELL;
  store(signal, doorbell ? std::max(value, signal_value(signal)) : value);
  advance(lock);
}

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  hsa_signal_store_screlease(signal, value);
}

void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t amount) {
  auto lock = lock_device();
  store(signal, signal_value(signal) + amount);
  advance(lock);
}

void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t amount) {
  hsa_signal_add_relaxed(signal, -amount);
}

hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                             hsa_signal_value_t operand, uint64_t timeout_ns,
                                             hsa_wait_state_t) {
  // "Forever" arrives as UINT64_MAX, which would overflow a deadline.
  constexpr uint64_t kSecond = 1'000'000'000, kYear = 365 * 24 * 3600 * kSecond;
  auto is_over = [&] { return satisfies(signal_value(signal), condition, operand); };
  Device& device = immortal<Device>();
  auto lock = lock_device();
  // A long wait on a held device would never end. Short ones are how HIP polls.
  if (timeout_ns > kSecond / 1000 && !is_over()) release_hold(lock);
  device.changed.wait_for(lock, std::chrono::nanoseconds(std::min(timeout_ns, kYear)), is_over);
  finish_handlers_if_exiting(lock);
  return signal_value(signal);
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition,
                                          hsa_signal_value_t operand,
                                          hsa_amd_signal_handler function, void* argument) {
  start_handler_thread();
  Device& device = immortal<Device>();
  auto lock = lock_device();
  device.handlers.push_back({signal, condition, operand, function, argument});
  device.changed.notify_all();
  return kOk;
}

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t, hsa_signal_t signal,
                                                 hsa_amd_profiling_dispatch_time_t* out) {
  *out = {state_of(signal).start_ts, state_of(signal).end_ts};
  return kOk;
}

hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t signal,
                                                   hsa_amd_profiling_async_copy_time_t* out) {
  *out = {state_of(signal).start_ts, state_of(signal).end_ts};
  return kOk;
}

hsa_status_t hsa_amd_profiling_async_copy_enable(bool) { return kOk; }
hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t*, int) { return kOk; }
