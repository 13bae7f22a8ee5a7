#include "backend/backend.h"

#include <dlfcn.h>

#include <cstdlib>

#include "backend/nvidia_driver.h"
#include "base/error.h"
#include "base/system.h"
#include "base/text.h"

namespace tandem {
namespace {

constexpr int64_t kMaxSlices = 16;
constexpr int64_t kMaxSlice = 1024;

[[noreturn]] void explain_failure(BackendKind kind, const std::filesystem::path& file, std::string_view reason) {
  if (kind == BackendKind::Cpu) throw Error("cannot load the CPU back end: {}", reason);
  if (!std::filesystem::exists(file)) {
    throw Error("this build has no CUDA back end ({} is missing); build it with ./run on this machine, {}",
                file.string(), kCpuInstead);
  }
  throw Error(
      "cannot load the CUDA back end: {}. It needs cuBLAS 13 and cuDNN 9 for CUDA 13: install them, or add their "
      "folder to LD_LIBRARY_PATH, {}",
      reason, kCpuInstead);
}

}  // namespace

std::unique_ptr<Backend> load_backend(BackendKind kind, const BackendOptions& options) {
  // Streams that share a hardware queue hold each other up. A card has eight by default, and more are slow to set up.
  if (kind == BackendKind::Cuda && options.slices.size() > 1)
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe): before any thread.
  if (kind == BackendKind::Cuda && !nvidia_card_present()) {
    throw InputError("CUDA was asked for, but no NVIDIA card is visible; check CUDA_VISIBLE_DEVICES, {}", kCpuInstead);
  }
  // libgomp reads this as it loads. Its threads would spin for milliseconds between loops, which slows an image
  // tenfold as soon as another program wants a core.
  if (!environment("OMP_WAIT_POLICY"))
    setenv("GOMP_SPINCOUNT", "1000", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe)
  const auto file = install_folder() / "lib" / (kind == BackendKind::Cpu ? "libtandem-cpu.so" : "libtandem-cuda.so");
  // Never closed: its threads and exceptions may outlive the back end.
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "tandem_make_backend") : nullptr;
  if (entry == nullptr) explain_failure(kind, file, dlerror());  // NOLINT(concurrency-mt-unsafe): it is thread-local.
  return std::unique_ptr<Backend>(reinterpret_cast<decltype(&tandem_make_backend)>(entry)(options));
}

BackendKind parse_slices(std::string_view text, BackendOptions& options) {
  const auto refuse = [&] {
    return InputError("--slices {}: write it like cuda:2x16, cuda:16,8 or cpu:3, with at most {} slices", quote(text),
                      kMaxSlices);
  };
  const auto number = [&](std::string_view digits, int64_t most) {
    const auto value = parse_integer(digits);
    if (!value || *value < 1 || *value > most) throw refuse();
    return static_cast<int>(*value);
  };
  const std::string lowered = to_lower(text);
  const auto halves = split(lowered, ':');
  if (halves.size() != 2 || (halves[0] != "cpu" && halves[0] != "cuda")) throw refuse();
  const BackendKind kind = halves[0] == "cpu" ? BackendKind::Cpu : BackendKind::Cuda;

  options.slices.clear();
  const auto items = split(halves[1], ',');
  for (const std::string_view item : items) {
    const auto factors = split(item, 'x');
    if (factors.size() > 2) throw refuse();
    if (factors.size() == 2) {
      options.slices.insert(options.slices.end(), number(factors[0], kMaxSlices), number(factors[1], kMaxSlice));
    } else if (kind == BackendKind::Cpu && items.size() == 1) {
      options.slices.assign(number(item, kMaxSlices), 0);
    } else {
      options.slices.push_back(number(item, kMaxSlice));
    }
  }
  if (std::ssize(options.slices) > kMaxSlices) throw refuse();
  return kind;
}

}  // namespace tandem
