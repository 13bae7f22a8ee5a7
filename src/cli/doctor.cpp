// Checks on an owner's cards what cannot be checked without them. The report names no user, host or file.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <list>
#include <numeric>

#include "backend/host_buffer.h"
#include "base/error.h"
#include "base/format.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/commands.h"
#include "engine/hardware/hardware.h"
#include "engine/hardware/kernel_samples.h"

namespace tandem::cli {
namespace {

/// Enough to stream SDXL's UNet.
constexpr int64_t kMostToPin = 4 * kGiB;
constexpr int64_t kPinningStep = 128 * kMiB;

double relative_error(std::span<const float> found, std::span<const float> right) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < right.size(); ++i) {
    errors += std::pow(found[i] - right[i], 2);
    squares += std::pow(right[i], 2);
  }
  return std::sqrt(errors / squares);
}

class Doctor {
 public:
  explicit Doctor(const HardwareOptions& options)
      : hardware_(options),
        expects_card_(options.slices.empty() && to_lower(trim(options.devices)) != "cpu"),
        cpu_backend_(load_backend(BackendKind::Cpu, {})),
        cpu_(cpu_backend_->open(0)) {}

  /// Returns how many checks failed.
  int run() {
    print("Tandem {}{}", version(), is_wsl2() ? ", under WSL2" : "");
    if (expects_card_ && !hardware_.devices().front().is_gpu) {
      report(false, "no NVIDIA card is visible, so only the CPU is checked; see what nvidia-smi says");
    }
    hardware_.forget_rates();
    std::vector<DeviceProfile> profiles;
    try {
      profiles = hardware_.profiles();
    } catch (const Error& error) {
      for (const DeviceInfo& info : hardware_.devices()) print("Device {}: {}", info.id, info.fingerprint);
      report(false, formatted("opening and measuring the devices: {}", error.what()));
    }
    std::vector<DeviceProfile> opened;
    for (const DeviceProfile& profile : profiles) {
      const DeviceInfo& info = *std::ranges::find(hardware_.devices(), profile.id, &DeviceInfo::id);
      print("\nDevice {}: {}\n  {} free of {}", info.id, info.fingerprint, format_bytes(info.free_bytes),
            format_bytes(info.total_bytes));
      if (profile.is_estimated) {
        report(false, "its limit is too small to check it in");
        continue;
      }
      opened.push_back(profile);
      print_rates(profile.rates);
      check_kernels(*hardware_.device(profile.id).device);
      if (info.is_gpu) check_context(info);
    }
    print("\nThe host");
    for (const DeviceProfile& from : opened) {
      for (const DeviceProfile& to : opened) {
        if (from.id != to.id) check_pair(from, to.id);
      }
    }
    const HostRates shared = hardware_.host().rates;
    if (opened.size() > 1) {
      print("  All links at once: {:.1f} GB/s up and {:.1f} down. Issuing a copy takes {:.1f} us", shared.upload / 1e9,
            shared.download / 1e9, 1e6 * shared.issue_seconds);
    }
    print_pinning();
    return failures_;
  }

 private:
  template <class... Args>
  static void print(std::format_string<const Args&...> text, const Args&... args) {
    std::cout << std::format(text, args...) << '\n' << std::flush;
  }

  void report(bool passed, const std::string& text) {
    if (!passed) ++failures_;
    print("  {:<7}{}", passed ? "ok" : "FAILED", text);
  }

  static void print_rates(const Rates& rates) {
    std::string others;
    for (const auto& [name, rate] : {std::pair{"bf16", rates.bf16}, {"fp8", rates.fp8}, {"int8", rates.int8}}) {
      if (rate > 0) others += formatted(", {:.3g} in {}", rate / 1e12, name);
    }
    print("  TFLOP/s: {:.3g} in matmuls{}, {:.3g} in convolutions and {:.3g} in attention", rates.linear / 1e12, others,
          rates.conv / 1e12, rates.attention / 1e12);
    print("  Its link: {:.1f} GB/s up and {:.1f} down, and {:.0f} us for a small copy", rates.upload / 1e9,
          rates.download / 1e9, 1e6 * rates.copy_seconds);
  }

  void check_kernels(Device& device) {
    const std::vector<KernelSample> samples = kernel_samples(device.info().capabilities);
    std::vector<std::vector<float>> expected;
    expected.reserve(samples.size());
    for (const KernelSample& sample : samples) expected.push_back(run_sample(sample, *cpu_, *cpu_backend_));
    std::vector<std::string> kernels = device.info().kernels;
    kernels.insert(kernels.begin(), "");
    for (const std::string& kernel : kernels) {
      std::vector<std::string> faults;
      int checked = 0;
      for (size_t i = 0; i < samples.size(); ++i) {
        try {
          const std::vector<float> found = run_sample(samples[i], device, hardware_.backend(), kernel);
          if (found.empty()) continue;
          ++checked;
          const double error = relative_error(found, expected[i]);
          if (!(error <= samples[i].tolerance))
            faults.push_back(formatted("{} is off by {:.1e}", samples[i].name, error));
        } catch (const Error& error) {
          faults.push_back(formatted("{}: {}", samples[i].name, error.what()));
        }
      }
      if (checked == 0 && faults.empty()) continue;
      report(faults.empty(), formatted("{}: {}", kernel.empty() ? "the kernels that it would choose" : kernel,
                                       faults.empty() ? formatted("{} as on the CPU", checked) : join(faults, "; ")));
    }
  }

  /// By now the kernels and the libraries are loaded. Slices share one context, so each shows a part of it.
  void check_context(const DeviceInfo& before) {
    Device& device = *hardware_.device(before.id).device;
    device.resize_arena(0);
    const int64_t taken = before.free_bytes - hardware_.backend().devices().at(before.id).free_bytes;
    const int64_t charged = before.capabilities.context_bytes;
    report(taken <= charged,
           formatted("its context takes {}, and plans allow {}{}", format_bytes(std::max<int64_t>(0, taken)),
                     format_bytes(charged), taken <= charged ? "" : "; or did another program take memory meanwhile?"));
  }

  void check_pair(const DeviceProfile& sender, int receiver) {
    constexpr int64_t kBytes = 256 * kKiB;
    Device& from = *hardware_.device(sender.id).device;
    Device& to = *hardware_.device(receiver).device;
    const HostBuffer host(hardware_.backend(), 5 * kBytes);
    const auto part = [&](int index) { return host.buffer().slice(index * kBytes, kBytes); };
    std::iota(part(0).as<int32_t>(), part(1).as<int32_t>(), 1 + sender.id * 100 + receiver);
    from.resize_arena(kBytes);
    to.resize_arena(2 * kBytes);
    const auto sent = from.make_event();
    from.copy(Stream::Download, part(0), from.arena().slice(0, kBytes));
    from.copy(Stream::Download, from.arena().slice(0, kBytes), part(1));
    from.record(Stream::Download, *sent);
    to.wait(Stream::Exchange, *sent);
    to.copy(Stream::Exchange, part(1), to.arena().slice(0, kBytes));
    to.copy(Stream::Exchange, to.arena().slice(0, kBytes), part(2));
    from.wait(Stream::Compute, *sent);
    from.exchange(std::array{BufferCopy{from.arena().slice(0, kBytes), part(3)}});
    from.record(Stream::Compute, *sent);
    to.synchronize();
    to.wait(Stream::Compute, *sent);
    to.exchange(std::array{BufferCopy{part(3), to.arena().slice(kBytes, kBytes)}});
    to.copy(Stream::Compute, to.arena().slice(kBytes, kBytes), part(4));
    to.synchronize();
    report(std::equal(part(0).data, part(1).data, part(2).data) && std::equal(part(0).data, part(1).data, part(4).data),
           formatted("copies from device {} to device {} through the host{}", sender.id, receiver,
                     std::ranges::count(sender.peers, receiver) > 0 ? ", and straight" : ""));
  }

  void print_pinning() {
    const int64_t most = std::min(kMostToPin, hardware_.host().limit_bytes) / kPinningStep * kPinningStep;
    std::list<HostBuffer> buffers;
    int64_t pinned = 0;
    while (pinned < most && buffers.emplace_back(hardware_.backend(), kPinningStep).is_pinned()) pinned += kPinningStep;
    hardware_.keep_pinning_limit();
    print("  It pins {} {}", pinned < most ? "only" : "at least", format_bytes(pinned));
  }

  Hardware hardware_;
  bool expects_card_;
  std::unique_ptr<Backend> cpu_backend_;
  std::unique_ptr<Device> cpu_;
  int failures_ = 0;
};

}  // namespace

void doctor(const Arguments& arguments) {
  const int failures = Doctor(arguments.engine.hardware).run();
  if (failures > 0) throw Error("{} of the checks failed; please paste the report above into a bug report", failures);
  std::cout << "\nEvery check passed.\n";
}

}  // namespace tandem::cli
