#include "backend/cpu/cpu_backend.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/openmp.h"
#include "base/bytes.h"
#include "base/format.h"
#include "base/system.h"
#include "base/text.h"

namespace tandem::cpu {
namespace {

std::string processor_name() {
  std::ifstream in("/proc/cpuinfo");
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return "CPU";
}

}  // namespace

CpuBackend::CpuBackend(const BackendOptions& options)
    : threads_(options.slices.empty() ? std::vector{0} : options.slices), link_limit_(options.link_limit) {
  const int count = static_cast<int>(threads_.size());
  const HostMemory memory = host_memory();
  for (int id = 0; id < count; ++id) {
    if (threads_[id] == 0) threads_[id] = std::max(1, thread_count() / count);
    const std::string name = formatted("{} ({} thread{})", processor_name(), threads_[id], threads_[id] > 1 ? "s" : "");
    devices_.push_back({.id = id,
                        .name = name,
                        .total_bytes = memory.total / count,
                        .free_bytes = memory.available / count,
                        .fingerprint = name,
                        .capabilities = {.fp8 = true,
                                         .unpacks_weights = true,
                                         .fusions = {.linear_gate = false, .norm_rounding = false},
                                         .workspace_bytes = std::max(2, threads_[id]) * kMiB,
                                         .page_bytes = sysconf(_SC_PAGESIZE)}});
  }
}

std::unique_ptr<Device> CpuBackend::open(int id) {
  return std::make_unique<CpuDevice>(devices_.at(id), threads_.at(id), link_limit_);
}

}  // namespace tandem::cpu
