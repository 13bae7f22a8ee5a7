// The file has a line for each shape, and is only appended to. So processes may share it, and a torn line costs only
// a second measurement.
#include "backend/cuda/selection/tuning_cache.h"

#include <fstream>

#include "base/format.h"
#include "base/system.h"

namespace tandem::cuda {
namespace {

/// Enough for about 200 image sizes. A full cache is cleared.
constexpr size_t kMaxShapes = 16384;

}  // namespace

TuningCache::TuningCache(const std::string& device, bool writable)
    : file_(user_cache_folder() / "tandem/kernels" /
            formatted("{:016x}.txt", std::hash<std::string>()(formatted("{} {}", version(), device)))),
      writable_(writable) {
  std::ifstream in(file_);
  for (std::string line; choices_.size() < kMaxShapes && std::getline(in, line);) {
    if (const size_t tab = line.find('\t'); tab != std::string::npos)
      choices_[line.substr(0, tab)] = line.substr(tab + 1);
  }
}

std::string TuningCache::choose(const std::string& shape, const std::function<bool(const std::string&)>& is_offered,
                                const std::function<std::string()>& measure) {
  const std::scoped_lock lock(mutex_);
  if (const auto kept = choices_.find(shape); kept != choices_.end() && is_offered(kept->second)) return kept->second;
  const bool is_full = choices_.size() >= kMaxShapes;
  if (is_full) choices_.clear();
  std::string name = measure();
  choices_[shape] = name;
  if (writable_) {
    std::error_code ignored;  // Without a cache, the next run measures again.
    std::filesystem::create_directories(file_.parent_path(), ignored);
    std::ofstream(file_, is_full ? std::ios::trunc : std::ios::app) << shape + '\t' + name + '\n';
  }
  return name;
}

}  // namespace tandem::cuda
