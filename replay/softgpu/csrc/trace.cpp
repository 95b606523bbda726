// What reached the device, as JSON lines in execution order. Off until softgpu_trace(1).
#include "softgpu.h"

using namespace softgpu;

namespace {

struct Trace {
  bool enabled = false;
  int64_t queue = kNoQueue;
  std::string lines;
  std::string taken;
};

bool enabled() { return immortal<Trace>().enabled; }

std::string quoted(const std::string& text) { return '"' + text + '"'; }

std::string address(const void* pointer) { return std::to_string(to_handle(pointer)); }

std::string hex(const void* data, size_t size) {
  std::string text;
  for (size_t i = 0; i < size; ++i) {
    const uint8_t byte = static_cast<const uint8_t*>(data)[i];
    text += "0123456789abcdef"[byte >> 4];
    text += "0123456789abcdef"[byte & 15];
  }
  return quoted(text);
}

std::string triple(uint64_t x, uint64_t y, uint64_t z) {
  return '[' + std::to_string(x) + ',' + std::to_string(y) + ',' + std::to_string(z) + ']';
}

std::string triple(Extent extent) { return triple(extent.width, extent.height, extent.depth); }

void emit(const char* op, std::initializer_list<std::pair<const char*, std::string>> fields) {
  Trace& trace = immortal<Trace>();
  trace.lines += "{\"op\":" + quoted(op) + ",\"queue\":" + std::to_string(trace.queue);
  for (const auto& [key, value] : fields) trace.lines += ',' + quoted(key) + ':' + value;
  trace.lines += "}\n";
}

}  // namespace

void softgpu::trace_on_queue(int64_t queue) { immortal<Trace>().queue = queue; }

// AQL counts the grid in threads, not in blocks. "args" ends with HIP's hidden arguments if the
// kernel uses any.
void softgpu::trace_kernel(const Symbol& kernel, const hsa_kernel_dispatch_packet_t& p) {
  if (!enabled()) return;
  emit("kernel", {{"name", quoted(kernel.name)},
                  {"threads", triple(p.grid_size_x, p.grid_size_y, p.grid_size_z)},
                  {"block", triple(p.workgroup_size_x, p.workgroup_size_y, p.workgroup_size_z)},
                  {"shared", std::to_string(p.group_segment_size)},
                  {"args", hex(p.kernarg_address, kernel.size)}});
}

void softgpu::trace_copy(const void* dst, const void* src, Extent extent) {
  if (!enabled()) return;
  emit("copy", {{"dst", address(dst)}, {"src", address(src)}, {"extent", triple(extent)}});
}

void softgpu::trace_fill(const void* dst, const void* pattern, size_t pattern_size, Extent extent) {
  if (!enabled()) return;
  emit("fill", {{"dst", address(dst)},
                {"pattern", hex(pattern, pattern_size)},
                {"extent", triple(extent)}});
}

void softgpu::trace_map(const void* dst, size_t size) {
  if (enabled()) emit("map", {{"dst", address(dst)}, {"size", std::to_string(size)}});
}

// From here on HIP finds work done, and leaves out barriers that it would otherwise ask for.
void softgpu::trace_release() {
  if (enabled()) emit("release", {});
}

// "signal" and "wait" lines give the order between queues.
void softgpu::trace_signal(const char* op, hsa_signal_t signal) {
  if (enabled() && signal.handle) emit(op, {{"signal", std::to_string(signal.handle)}});
}

extern "C" void softgpu_trace(int enabled) {
  auto lock = lock_device();
  immortal<Trace>().enabled = enabled;
}

// Returns the lines gathered since the last call; valid until the next.
extern "C" const char* softgpu_take_trace() {
  auto lock = lock_device();
  Trace& trace = immortal<Trace>();
  trace.taken.swap(trace.lines);
  trace.lines.clear();
  return trace.taken.c_str();
}
