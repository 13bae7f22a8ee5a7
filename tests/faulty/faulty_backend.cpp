// A library to put in the place of the CPU's back end. Device N cannot be opened while $TANDEM_TEST_BROKEN/N exists.
#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/system.h"

namespace tandem {
namespace {

class FaultyBackend : public Backend {
 public:
  explicit FaultyBackend(const BackendOptions& options) : cpu_(options) {}

  std::vector<DeviceInfo> devices() override { return cpu_.devices(); }

  std::unique_ptr<Device> open(int id) override {
    if (std::filesystem::exists(formatted("{}/{}", environment("TANDEM_TEST_BROKEN").value(), id))) {
      throw Error("device {} has fallen off the bus", id);
    }
    return cpu_.open(id);
  }

 private:
  cpu::CpuBackend cpu_;
};

}  // namespace
}  // namespace tandem

tandem::Backend* tandem_make_backend(const tandem::BackendOptions& options) {
  return new tandem::FaultyBackend(options);
}
