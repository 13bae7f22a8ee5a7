// NVIDIA cards, or slices of the first one.
#include <cudnn.h>

#include "backend/backend.h"
#include "backend/cuda/cuda_device.h"
#include "backend/nvidia_driver.h"
#include "base/error.h"
#include "base/format.h"

namespace tandem::cuda {
namespace {

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(BackendOptions options) : options_(std::move(options)) {
    if (!options_.slices.empty()) partition_.emplace(Card::read(0), options_.slices);
  }

  std::vector<DeviceInfo> devices() override {
    int count = static_cast<int>(options_.slices.size());
    if (!partition_) TANDEM_CHECK(cuDeviceGetCount(&count));
    std::vector<DeviceInfo> devices;
    for (int id = 0; id < count; ++id) devices.push_back(describe(id, card_of(id)));
    return devices;
  }

  std::unique_ptr<Device> open(int id) override {
    const Card card = card_of(id);
    if (card.capability < kTuring) {
      throw Error(
          "device {} ({}) has compute capability {}.{}, and CUDA 13 needs 7.5 (Turing) or later; leave it out "
          "with --devices, {}",
          id, card.name, card.capability / 10, card.capability % 10, kCpuInstead);
    }
    const CardShare share{.sms = partition_ ? options_.slices.at(id) : card.sms,
                          .compute = partition_ ? partition_->slice(id) : nullptr,
                          .spare = partition_ ? partition_->spare() : nullptr,
                          .link_limit = options_.link_limit};
    if (!pinning_card_) pinning_card_ = card.ordinal;
    const DeviceInfo info = describe(id, card);
    std::shared_ptr<TuningCache>& tuning = tuning_caches_[info.name];
    if (!tuning) tuning = std::make_shared<TuningCache>(formatted("{}, {}", info.name, software()), !card.busy);
    return std::make_unique<CudaDevice>(info, card, share, tuning);
  }

  bool pin(const Buffer& memory) override {
    if (switched_off("pinning") || !pinning_card_) return false;
    TANDEM_CHECK(cudaSetDevice(*pinning_card_));
    const cudaError_t status = cudaHostRegister(memory.data, memory.bytes, cudaHostRegisterPortable);
    cudaGetLastError();
    return status == cudaSuccess;
  }

  void unpin(const Buffer& memory) override {
    cudaSetDevice(*pinning_card_);
    cudaHostUnregister(memory.data);
  }

 private:
  static std::string software() {
    return formatted("cuBLAS {}, cuDNN {} {}", cublasLtGetVersion(), cudnnGetVersion(), features_switched_off());
  }

  Card card_of(int id) const { return Card::read(partition_ ? 0 : id); }

  DeviceInfo describe(int id, const Card& card) const {
    const int64_t shares = partition_ ? std::ssize(options_.slices) : 1;
    const std::string name = partition_ ? formatted("{} ({} SMs)", card.name, options_.slices[id]) : card.name;
    Capabilities capabilities = nvidia_capabilities(card.sms, switched_off("bf16") ? kTuring : card.capability);
    capabilities.page_bytes = Arena::page_bytes(card.ordinal);
    return {.id = id,
            .name = name,
            .is_gpu = true,
            .nvidia_smi_index = card.nvidia_smi_index,
            .total_bytes = card.total_bytes / shares,
            .free_bytes = card.free_bytes / shares,
            .drives_display = card.drives_display,
            .busy = card.busy,
            .fingerprint = formatted("{} at {}, {}", name, card.pci_bus_id, software()),
            .capabilities = capabilities};
  }

  BackendOptions options_;
  std::optional<Partition> partition_;
  std::map<std::string, std::shared_ptr<TuningCache>> tuning_caches_;  // By the name of the device.
  // The card to make current for pinning. Without one, CUDA would make a context on card 0, which we may not be using.
  std::optional<int> pinning_card_;
};

}  // namespace
}  // namespace tandem::cuda

tandem::Backend* tandem_make_backend(const tandem::BackendOptions& options) {
  return new tandem::cuda::CudaBackend(options);
}
