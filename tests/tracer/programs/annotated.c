// Annotates itself through NVTX 3, ROCTX and the recorder's own two functions.
#include <dlfcn.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stdio.h>

int roctxRangePushA(const char *), roctxRangePop(void);
uint64_t roctxRangeStartA(const char *);
void roctxRangeStop(uint64_t), roctxMarkA(const char *);

int main(void) {
  printf("%d ", nvtxRangePushA("step"));
  nvtxMarkW(L"größe");
  nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, "registered");
  nvtxDomainRangePushEx(domain, &event);  // in a domain
  nvtxRangePopPayload(domain, NULL, 0);  // as NCCL ends a range
  nvtxRangePushPayload(domain, NULL, 0);
  nvtxDomainRangePop(domain);
  nvtxRangeEnd(nvtxRangeStartEx(&event));
  printf("%d %d ", nvtxRangePop(), nvtxDomainCreateA("TSL") == NULL);

  printf("%d ", roctxRangePushA("amd"));
  roctxMarkA("here");
  roctxRangeStop(roctxRangeStartA("long"));
  printf("%d\n", roctxRangePop());

  uint64_t (*start)(const char *) = dlsym(RTLD_DEFAULT, "graphreel_start_range");
  void (*end)(uint64_t) = dlsym(RTLD_DEFAULT, "graphreel_end_range");
  if (start) end(start("test"));
  return 0;
}
