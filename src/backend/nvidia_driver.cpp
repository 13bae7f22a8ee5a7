#include "backend/nvidia_driver.h"

#include <dlfcn.h>

#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "base/system.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

// From cuda.h, which a build without CUDA does not have.
constexpr int kSuccess = 0;
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;
constexpr int kDriverMismatch = 803;
constexpr int kMinVersion = 13000;

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

bool card_on_the_bus(const fs::path& root) {
  std::error_code ignored;
  for (const fs::directory_entry& slot : fs::directory_iterator(root / "sys/bus/pci/devices", ignored)) {
    const bool displays = first_word(slot.path() / "class").starts_with("0x03");
    if (displays && first_word(slot.path() / "vendor") == "0x10de") return true;
  }
  return false;
}

bool cards_hidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe): see environment().
  return visible != nullptr && (*visible == '\0' || *visible == '-');
}

template <class... Args>
int call(void* driver, const char* name, Args... args) {
  void* function = dlsym(driver, name);
  return function != nullptr ? reinterpret_cast<int (*)(Args...)>(function)(args...) : kStubLibrary;
}

}  // namespace

bool nvidia_card_present(const fs::path& root) {
  if (cards_hidden()) return false;

  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  const int status = driver != nullptr ? call(driver, "cuInit", 0U) : kStubLibrary;
  if (status == kNoDevice && environment("CUDA_VISIBLE_DEVICES")) {
    throw InputError("CUDA_VISIBLE_DEVICES names no card that CUDA can use; correct it, {}", kCpuInstead);
  }
  if (status == kStubLibrary || status == kNoDevice) {
    if (!card_on_the_bus(root)) return false;
    throw Error(
        "there is an NVIDIA card, but {}. Install NVIDIA's driver 580 or later (in a container, pass the card "
        "through with --gpus all), {}",
        status == kNoDevice ? "its driver does not see it" : "its driver's libcuda.so.1 is missing", kCpuInstead);
  }
  if (status == kDriverMismatch) {
    throw Error("NVIDIA's kernel driver and libcuda.so.1 are of different versions; reboot to finish the update, {}",
                kCpuInstead);
  }
  if (status != kSuccess) {
    throw Error("NVIDIA's driver failed to start, with CUDA error {}; see what nvidia-smi says, {}", status,
                kCpuInstead);
  }
  int version = 0;
  call(driver, "cuDriverGetVersion", &version);
  if (version < kMinVersion) {
    throw Error("NVIDIA's driver supports CUDA {}.{}, and Tandem needs CUDA 13; update the driver to 580 or later, {}",
                version / 1000, version % 1000 / 10, kCpuInstead);
  }
  return true;
}

}  // namespace tandem
