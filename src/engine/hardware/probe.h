// Measures a device and its links, with the very kernels and copies that a plan would use. The device must be idle,
// and its arena's content is lost.
#pragma once

#include <filesystem>

#include "backend/backend.h"
#include "formats/file.h"
#include "plan/profile.h"

namespace tandem {

/// The rates kept in `cache_folder` for such a device, or else fresh ones, which take a second or so and are kept.
/// It stays within `limit_bytes`; where that is too little to measure in, there are none.
std::optional<Rates> probe_rates(Device& device, Backend& backend, int64_t limit_bytes, double link_limit,
                                 const std::filesystem::path& cache_folder);

/// Of all these devices at once, kept in the same way.
HostRates probe_host(std::span<Device* const> devices, Backend& backend, double link_limit,
                     const std::filesystem::path& cache_folder);

void forget_probe(const DeviceInfo& device, double link_limit, const std::filesystem::path& cache_folder);

/// Trying the limit would take seconds, so it is kept when loading meets it.
void keep_pinning_limit(int64_t bytes, const std::filesystem::path& cache_folder);
std::optional<int64_t> kept_pinning_limit(const std::filesystem::path& cache_folder);
void forget_pinning_limit(const std::filesystem::path& cache_folder);

/// Bytes a second from the disk that holds `file`, kept in the same way. Empty if the file is too small to tell.
std::optional<double> probe_disk(const File& file, const std::filesystem::path& cache_folder);

/// Whether `from` can copy straight to `to`, and the bytes arrive. Some hosts claim the first and deliver zeros.
bool probe_peer(Device& from, Device& to, Backend& backend);

}  // namespace tandem
