// The shape of PyTorch's allocators, with the same names and classes. LIBRARY builds the part that
// defines the functions, and the rest is a program that uses them.
#include <cuda.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <stdexcept>

namespace c10 {
enum class DeviceType : int8_t { CPU, CUDA };
struct Device {
  DeviceType type;
  int8_t index;
};
struct DataPtr {
#ifdef OTHER_LAYOUT
  std::unique_ptr<void, void (*)(void *)> context;
  void *data;
#else
  void *data;
  std::unique_ptr<void, void (*)(void *)> context;
#endif
  DataPtr(void *data, void *context, void (*deleter)(void *))
      : data(data), context(context, deleter) {}
};
void reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, Device);
}  // namespace c10

namespace at {
struct HostAllocator {
  virtual ~HostAllocator() = default;
#ifdef OTHER_METHODS
  virtual long sum(long a, long b, long c, long d, long e) { return a + b + c + d + e; }
#endif
  virtual c10::DataPtr allocate(size_t) = 0;
#ifndef OTHER_METHODS
  virtual long sum(long a, long b, long c, long d, long e) { return a + b + c + d + e; }
#endif
};
void setHostAllocator(c10::DeviceType, HostAllocator *, uint8_t);
HostAllocator *getHostAllocator();
}  // namespace at

#ifdef LIBRARY
static at::HostAllocator *current;
void at::setHostAllocator(c10::DeviceType, HostAllocator *allocator, uint8_t) {
  current = allocator;
}
at::HostAllocator *at::getHostAllocator() { return current; }
void c10::reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, Device) {}
#else
static int deleted;

static struct Caching : at::HostAllocator {
  void *memory = nullptr;
  c10::DataPtr allocate(size_t size) override {
    if (size > 512) throw std::length_error("too large");
    if (!memory) cuMemHostAlloc(&memory, 512, 0);
    return {memory, new int, [](void *block) { delete (int *)block, deleted++; }};
  }
} caching;

int main() {
  at::setHostAllocator(c10::DeviceType::CUDA, &caching, 0);
  at::HostAllocator *allocator = at::getHostAllocator();
  for (size_t size : {100, 200, 9999}) try {
      allocator->allocate(size);
    } catch (const std::exception &error) {
      printf("%s ", error.what());
    }
  for (auto type : {c10::DeviceType::CPU, c10::DeviceType::CUDA})
    for (int size : {64, -64})
      c10::reportMemoryUsageToProfiler((void *)4096, size, 0, 0, {type, 3});
  printf("%d %ld %d\n", deleted, allocator->sum(1, 2, 3, 4, 5),
         !!dynamic_cast<Caching *>(allocator));
}
#endif
