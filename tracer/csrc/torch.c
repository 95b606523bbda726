// PyTorch's caching allocator hides most frees from the driver, but reports each to its profiler.
#include "wrapper.h"

// reportMemoryUsageToProfiler(block, size or -size, total allocated, total reserved, device)
void record_torch_block(const Watched *watched) {
  enum { CUDA_DEVICE = 1, HIP_DEVICE = 6 };
  int64_t change = watched->arguments[1];
  int8_t type = watched->arguments[4], index = watched->arguments[4] >> 8;
  Call call;
  if ((type != CUDA_DEVICE && type != HIP_DEVICE) || !call_open(&call, NO_VENDOR, NULL)) return;
  call_begin(&call, watched->symbol, change < 0 ? OP_free_block : OP_allocate_block, false);
  set(&call, F_address, watched->arguments[0]);
  set(&call, F_size, change < 0 ? -change : change);
  set(&call, F_device, index);
  call_enter(&call, watched->return_slot);
  call_returned(&call, 0);
  call_close(&call);
}
