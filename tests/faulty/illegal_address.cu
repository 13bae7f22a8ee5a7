// A library to put in the place of the CUDA back end. It is the one that $TANDEM_TEST_BACKEND names, except that when
// the file $TANDEM_TEST_BROKEN/now appears, a kernel writes where it must not. That spoils the process's context for
// good.
#include <dlfcn.h>

#include <thread>

#include "backend/backend.h"
#include "base/system.h"

namespace {

__global__ void write_to(int* address) { *address = 1; }

void await_the_order(const std::filesystem::path& file) {
  while (!std::filesystem::remove(file)) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  write_to<<<1, 1>>>(nullptr);
  cudaDeviceSynchronize();
}

}  // namespace

tandem::Backend* tandem_make_backend(const tandem::BackendOptions& options) {
  std::thread(await_the_order, tandem::environment("TANDEM_TEST_BROKEN").value() + "/now").detach();
  void* real = dlopen(tandem::environment("TANDEM_TEST_BACKEND").value().c_str(), RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<decltype(&tandem_make_backend)>(dlsym(real, "tandem_make_backend"))(options);
}
