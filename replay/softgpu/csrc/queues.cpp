// The packet processor and the copy engine. HIP writes 64-byte AQL packets straight into a
// queue's ring and then rings a doorbell: no function call announces a kernel launch.
#include <algorithm>
#include <atomic>
#include <list>
#include <vector>

#include "softgpu.h"

using namespace softgpu;

namespace {

union alignas(64) Packet {
  uint16_t header;
  hsa_kernel_dispatch_packet_t dispatch;
  hsa_barrier_and_packet_t barrier;
  hsa_amd_barrier_value_packet_t barrier_value;
};
static_assert(sizeof(Packet) == 64);

struct Queue {
  amd_queue_t visible{};  // first, and this type: HIP casts its hsa_queue_t* to it
  Packet* ring = nullptr;
  std::atomic<uint64_t> write_index{0};
  std::atomic<uint64_t> read_index{0};
  // How many dependencies or operations of the packet at the head are done. None is looked at twice,
  // since HIP may reuse a signal meanwhile.
  unsigned progress = 0;
};

struct Copy {
  Pitched dst;
  Pitched src;
  Extent extent;
  std::vector<hsa_signal_t> dependencies;
  hsa_signal_t completion;
};

struct Work {
  std::vector<Queue*> queues;
  std::list<Copy> copies;
  uint64_t next_queue_id = 0;
};

Queue& queue_of(const hsa_queue_t* queue) {
  return *reinterpret_cast<Queue*>(const_cast<hsa_queue_t*>(queue));
}

bool is_done(hsa_signal_t signal) { return !signal.handle || signal_value(signal) == 0; }

enum class Step { kRan, kIdle, kWaitsOnSignal, kWaitsOnMemory };

Step execute(Queue& queue, const Packet& packet, unsigned type) {
  if (type == HSA_PACKET_TYPE_KERNEL_DISPATCH) {
    return run_kernel(packet.dispatch, queue.progress) ? Step::kRan : Step::kWaitsOnMemory;
  }
  if (type == HSA_PACKET_TYPE_BARRIER_AND) {
    for (unsigned& met = queue.progress; met < 5; ++met) {
      if (!is_done(packet.barrier.dep_signal[met])) return Step::kWaitsOnSignal;
    }
    for (hsa_signal_t signal : packet.barrier.dep_signal) trace_signal("wait", signal);
    return Step::kRan;
  }
  const hsa_amd_barrier_value_packet_t& barrier = packet.barrier_value;
  if (type == HSA_PACKET_TYPE_VENDOR_SPECIFIC &&
      barrier.header.AmdFormat == HSA_AMD_PACKET_TYPE_BARRIER_VALUE) {
    const bool open = !barrier.signal.handle ||
                      satisfies(signal_value(barrier.signal) & barrier.mask, barrier.cond,
                                barrier.value);
    if (open) trace_signal("wait", barrier.signal);
    // hipStreamWaitValue exposes this signal's value as memory that anyone may write.
    return open ? Step::kRan : Step::kWaitsOnMemory;
  }
  stop_unsupported("a queue packet of type " + std::to_string(type));
}

Step step(Queue& queue) {
  const hsa_queue_t& visible = queue.visible.hsa_queue;
  const uint64_t index = queue.read_index;
  if (static_cast<int64_t>(index) > signal_value(visible.doorbell_signal)) return Step::kIdle;
  Packet& packet = queue.ring[index % visible.size];
  const unsigned type = __atomic_load_n(&packet.header, __ATOMIC_ACQUIRE) & 0xff;
  if (type == HSA_PACKET_TYPE_INVALID) return Step::kIdle;  // its writer has not finished

  const hsa_signal_t completion = packet.dispatch.completion_signal;  // same place in all three
  trace_on_queue(visible.id);
  const Step outcome = execute(queue, packet, type);
  if (outcome == Step::kRan) trace_signal("signal", completion);
  trace_on_queue(kNoQueue);
  if (outcome != Step::kRan) return outcome;
  packet.header = HSA_PACKET_TYPE_INVALID;
  queue.progress = 0;
  queue.read_index = index + 1;
  complete(completion);
  return Step::kRan;
}

bool run_one_copy(std::list<Copy>& copies) {
  auto ready = std::find_if(copies.begin(), copies.end(), [](const Copy& copy) {
    return std::all_of(copy.dependencies.begin(), copy.dependencies.end(), is_done);
  });
  if (ready == copies.end()) return false;
  // The copy engine keeps no order of its own, so each copy counts as a queue.
  trace_on_queue(immortal<Work>().next_queue_id++);
  for (hsa_signal_t signal : ready->dependencies) trace_signal("wait", signal);
  copy_box(ready->dst, ready->src, ready->extent);
  trace_signal("signal", ready->completion);
  trace_on_queue(kNoQueue);
  complete(ready->completion);
  copies.erase(ready);
  return true;
}

hsa_status_t submit(Copy copy) {
  auto lock = lock_device();
  immortal<Work>().copies.push_back(std::move(copy));
  advance(lock);
  return kOk;
}

Pitched at_offset(const hsa_pitched_ptr_t& box, const hsa_dim3_t& offset) {
  char* base = static_cast<char*>(box.base);
  return {base + offset.x + offset.y * box.pitch + offset.z * box.slice, box.pitch, box.slice};
}

}  // namespace

bool softgpu::run_ready_work() {
  Work& work = immortal<Work>();
  bool progressed, needs_polling;
  do {
    progressed = run_one_copy(work.copies);
    needs_polling = false;
    for (Queue* queue : work.queues) {
      Step outcome;
      while ((outcome = step(*queue)) == Step::kRan) progressed = true;
      needs_polling |= outcome == Step::kWaitsOnMemory;
    }
  } while (progressed);
  return needs_polling;
}

hsa_status_t hsa_queue_create(hsa_agent_t, uint32_t size, hsa_queue_type32_t type,
                              void (*)(hsa_status_t, hsa_queue_t*, void*), void*, uint32_t,
                              uint32_t, hsa_queue_t** out) {
  auto* queue = new Queue;
  queue->ring = new Packet[size];
  // Zero is a valid packet type, so an empty slot has to be marked.
  for (uint32_t slot = 0; slot < size; ++slot) queue->ring[slot].header = HSA_PACKET_TYPE_INVALID;

  hsa_queue_t& visible = queue->visible.hsa_queue;
  visible.type = type;
  visible.features = HSA_QUEUE_FEATURE_KERNEL_DISPATCH;
  visible.base_address = queue->ring;
  visible.size = size;
  visible.doorbell_signal = make_signal(-1);  // holds the index of the last packet written
  from_handle<amd_signal_t>(visible.doorbell_signal)->kind = AMD_SIGNAL_KIND_DOORBELL;

  auto lock = lock_device();
  Work& work = immortal<Work>();
  visible.id = work.next_queue_id++;
  work.queues.push_back(queue);
  *out = &visible;
  return kOk;
}

hsa_status_t hsa_queue_destroy(hsa_queue_t* visible) {
  auto lock = lock_device();
  Queue* queue = &queue_of(visible);
  std::vector<Queue*>& queues = immortal<Work>().queues;
  queues.erase(std::remove(queues.begin(), queues.end(), queue), queues.end());
  delete[] queue->ring;
  delete queue;
  return kOk;
}

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t* queue, uint64_t count) {
  const uint64_t index = queue_of(queue).write_index.fetch_add(count);
  // HIP spins until the ring has room, and a held device would never make any.
  if (index + count + 1 - queue_of(queue).read_index >= queue->size) release_hold(lock_device());
  return index;
}
uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t* queue) {
  return queue_of(queue).write_index;
}
uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t* queue) {
  return queue_of(queue).read_index;
}
uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t* queue) {
  return queue_of(queue).read_index;
}

hsa_status_t hsa_amd_queue_set_priority(hsa_queue_t*, hsa_amd_queue_priority_t) { return kOk; }
hsa_status_t hsa_amd_queue_cu_set_mask(const hsa_queue_t*, uint32_t, const uint32_t*) {
  return kOk;
}

hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t, hsa_agent_t, uint32_t* free_engines) {
  return answer<uint32_t>(free_engines, HSA_AMD_SDMA_ENGINE_0 | HSA_AMD_SDMA_ENGINE_1);
}

// No preference. The headers of 6.3 do not declare this function.
extern "C" hsa_status_t hsa_amd_memory_get_preferred_copy_engine(hsa_agent_t, hsa_agent_t,
                                                                 uint32_t* engines) {
  return answer<uint32_t>(engines, 0);
}

hsa_status_t hsa_amd_memory_async_copy(void* dst, hsa_agent_t, const void* src, hsa_agent_t,
                                       size_t size, uint32_t count, const hsa_signal_t* after,
                                       hsa_signal_t completion) {
  return submit({{static_cast<char*>(dst), 0, 0},
                 {static_cast<char*>(const_cast<void*>(src)), 0, 0},
                 {size, 1, 1},
                 {after, after + count},
                 completion});
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void* dst, hsa_agent_t dst_agent, const void* src,
                                                 hsa_agent_t src_agent, size_t size,
                                                 uint32_t count, const hsa_signal_t* after,
                                                 hsa_signal_t completion, hsa_amd_sdma_engine_id_t,
                                                 bool) {
  return hsa_amd_memory_async_copy(dst, dst_agent, src, src_agent, size, count, after, completion);
}

hsa_status_t hsa_amd_memory_async_copy_rect(const hsa_pitched_ptr_t* dst, const hsa_dim3_t* dst_at,
                                            const hsa_pitched_ptr_t* src, const hsa_dim3_t* src_at,
                                            const hsa_dim3_t* range, hsa_agent_t,
                                            hsa_amd_copy_direction_t, uint32_t count,
                                            const hsa_signal_t* after, hsa_signal_t completion) {
  return submit({at_offset(*dst, *dst_at),
                 at_offset(*src, *src_at),
                 {range->x, range->y, range->z},
                 {after, after + count},
                 completion});
}
