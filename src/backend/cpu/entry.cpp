#include "backend/cpu/cpu_backend.h"

tandem::Backend* tandem_make_backend(const tandem::BackendOptions& options) {
  return new tandem::cpu::CpuBackend(options);
}
