#include "engine/hardware/hardware.h"

#include <algorithm>

#include "backend/nvidia_driver.h"
#include "base/error.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "engine/hardware/probe.h"
#include "plan/device_map.h"
#include "plan/known_cards.h"

namespace tandem {
namespace {

/// For a device with too little memory to be measured in.
constexpr Rates kGuessedRates{
    .linear = 1e11, .conv = 1e11, .attention = 1e11, .memory = 1e10, .upload = 1e10, .download = 1e10};

std::filesystem::path rates_folder() { return user_cache_folder() / "tandem/rates"; }

std::unique_ptr<Backend> choose_backend(const HardwareOptions& options, double link_limit) {
  BackendOptions chosen{.link_limit = link_limit};
  const bool wants_cpu = to_lower(trim(options.devices)) == "cpu";
  if (options.slices.empty()) {
    return load_backend(wants_cpu || !nvidia_card_present() ? BackendKind::Cpu : BackendKind::Cuda, chosen);
  }
  const BackendKind kind = parse_slices(options.slices, chosen);
  if (wants_cpu && kind != BackendKind::Cpu)
    throw InputError("--devices cpu contradicts --slices {}; drop one", options.slices);
  return load_backend(kind, chosen);
}

}  // namespace

Hardware::Hardware(const HardwareOptions& options, std::unique_ptr<Backend> backend)
    : link_limit_(options.link_limit.empty() ? 0 : parse_rate(options.link_limit, "--link-limit")) {
  const MemoryCaps caps(options.max_memory);
  if (options.simulated.empty()) {
    backend_ = backend ? std::move(backend) : choose_backend(options, link_limit_);
    devices_ = backend_->devices();
    for (const DeviceInfo& device : devices_) {
      profiles_.push_back({.id = device.id,
                           .name = device.name,
                           .capabilities = device.capabilities,
                           .limit_bytes = default_limit(device.free_bytes, device.drives_display)});
    }
  } else {
    if (!options.slices.empty())
      throw InputError("--hardware stands in for real devices, so it cannot go with --slices");
    profiles_ = parse_hardware(options.simulated);
    host_.rates = kDesktopRates;
    for (DeviceProfile& profile : profiles_) {
      if (link_limit_ > 0) profile.rates.upload = profile.rates.download = std::min(profile.rates.upload, link_limit_);
    }
  }
  caps.check_devices(ids());
  // A plain CPU is not device 0: whoever asks for that expects a card.
  const bool is_plain_cpu = options.slices.empty() && devices_.size() == 1 && !devices_.front().is_gpu;
  const std::string list = to_lower(trim(options.devices));
  if (!list.empty() && list != "all" && (list != "cpu" || !options.simulated.empty())) {
    if (is_plain_cpu) {
      throw InputError("--devices {}: no such device, as no NVIDIA card is visible; use --devices cpu",
                       quote(options.devices));
    }
    select(list);
  } else {
    leave_out_unusable();
  }
  const auto has_failed = [&](const auto& device) { return std::ranges::count(options.without, device.id) > 0; };
  std::erase_if(profiles_, has_failed);
  std::erase_if(devices_, has_failed);
  if (profiles_.empty()) throw Error("no device is left that works");
  set_limits(caps, is_plain_cpu);
}

int64_t Hardware::limit_bytes(int id) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::find(profiles_, id, &DeviceProfile::id)->limit_bytes;
}

std::vector<int> Hardware::ids() const {
  std::vector<int> ids(profiles_.size());
  std::ranges::transform(profiles_, ids.begin(), &DeviceProfile::id);
  return ids;
}

const DeviceProfile* Hardware::first_without(DType dtype) const {
  const auto found =
      std::ranges::find_if(profiles_, [&](const DeviceProfile& p) { return !p.capabilities.supports(dtype); });
  return found == profiles_.end() ? nullptr : &*found;
}

void Hardware::select(std::string_view list) {
  std::vector<DeviceProfile> profiles;
  std::vector<DeviceInfo> devices;
  for (const std::string_view item : split(list, ',')) {
    const auto id = parse_device_id(item);
    if (!id || *id < 0 || *id >= std::ssize(profiles_)) {
      throw InputError("--devices: there is no device {}; the devices are {}, or all, or cpu", quote(item),
                       join(ids()));
    }
    if (std::ranges::count(profiles, *id, &DeviceProfile::id) > 0)
      throw InputError("--devices: {} is listed twice", *id);
    profiles.push_back(profiles_[*id]);
    if (backend_) devices.push_back(devices_[*id]);
  }
  profiles_ = std::move(profiles);
  devices_ = std::move(devices);
}

void Hardware::leave_out_unusable() {
  // With no other card, opening the first says what is wrong.
  if (std::ranges::all_of(devices_, [](const DeviceInfo& device) { return !device.unusable.empty(); })) return;
  for (const DeviceInfo& device : devices_) {
    if (device.unusable.empty()) continue;
    log::warn("device {} ({}) is left out: {}", device.id, device.name, device.unusable);
    std::erase_if(profiles_, [&](const DeviceProfile& profile) { return profile.id == device.id; });
  }
  std::erase_if(devices_, [](const DeviceInfo& device) { return !device.unusable.empty(); });
}

void Hardware::set_limits(const MemoryCaps& caps, bool is_plain_cpu) {
  const int64_t available = host_memory().available;
  host_.limit_bytes = caps.host().value_or(available / 2);
  if (is_plain_cpu) {
    // The arena is host memory too. It gets nearly all, since a second copy to stream from would gain nothing.
    const int64_t all = std::min(caps.host().value_or(available), available);
    host_.limit_bytes = all / 8;
    profiles_.front().limit_bytes = all - host_.limit_bytes;
  }
  for (DeviceProfile& profile : profiles_) {
    profile.limit_bytes = std::min(profile.limit_bytes, caps.device(profile.id).value_or(profile.limit_bytes));
  }
}

HostProfile Hardware::host() const {
  const std::scoped_lock lock(mutex_);
  HostProfile host = host_;
  if (backend_) host.pinned_bytes = std::min(host.pinned_bytes, backend_->pinning_limit());
  return host;
}

std::vector<DeviceProfile> Hardware::profiles() {
  const std::scoped_lock lock(mutex_);
  if (backend_ && open_.empty()) open();
  return profiles_;
}

void Hardware::open() {
  std::map<int, OpenDevice> opened;
  for (DeviceProfile& profile : profiles_) {
    profile.rates = kGuessedRates;
    profile.is_estimated = true;
    // No plan can use a card whose limit is below this, and its context alone might pass the limit or fail.
    const Capabilities& can = profile.capabilities;
    if (profile.limit_bytes > can.context_bytes + can.workspace_bytes)
      opened[profile.id].device = backend_->open(profile.id);
  }
  std::vector<Device*> measured;
  // One at a time, so that none measures a link or a processor that another is using.
  for (DeviceProfile& profile : profiles_) {
    if (!opened.contains(profile.id)) continue;
    Device& device = *opened.at(profile.id).device;
    if (const auto rates = probe_rates(device, *backend_, profile.limit_bytes, link_limit_, rates_folder())) {
      profile.rates = *rates;
      profile.is_estimated = false;
      measured.push_back(&device);
    }
    profile.peers.clear();
    for (auto& [id, other] : opened) {
      if (id != profile.id && probe_peer(device, *other.device, *backend_)) profile.peers.push_back(id);
    }
  }
  if (measured.size() > 1) host_.rates = probe_host(measured, *backend_, link_limit_, rates_folder());
  if (backend_->is_under_wsl2()) host_.pinned_bytes = kept_pinning_limit(rates_folder()).value_or(host_.pinned_bytes);
  open_ = std::move(opened);
}

bool Hardware::calibrate_disk(const File& file) {
  const std::scoped_lock lock(mutex_);
  if (!backend_ || std::exchange(disk_measured_, true)) return false;
  const std::optional<double> rate = probe_disk(file, rates_folder());
  host_.disk_rate = rate.value_or(host_.disk_rate);
  return rate.has_value();
}

// Elsewhere pinning fails only while memory is short.
void Hardware::keep_pinning_limit() const {
  if (backend_->is_under_wsl2() && backend_->pinning_limit() < std::numeric_limits<int64_t>::max())
    tandem::keep_pinning_limit(backend_->pinning_limit(), rates_folder());
}

void Hardware::forget_rates() const {
  forget_pinning_limit(rates_folder());
  for (const DeviceInfo& device : devices_) forget_probe(device, link_limit_, rates_folder());
}

bool Hardware::shrink_limits(bool by_a_step) {
  constexpr int64_t kStepsInArena = 16;
  const std::scoped_lock lock(mutex_);
  std::map<int, int64_t> refused;
  for (auto& [id, each] : open_) refused[id] = each.device->take_refused_bytes();
  // An arena just under WSL2's ceiling leaves no room for the kernels, which are loaded after it.
  if (backend_->is_under_wsl2() && std::ranges::all_of(refused, [](const auto& each) { return each.second == 0; })) {
    const auto arena = [&](const DeviceProfile& profile) {
      return open_.contains(profile.id) ? open_.at(profile.id).device->arena().bytes : 0;
    };
    const auto fullness = [&](const DeviceProfile& profile) {
      return static_cast<double>(arena(profile)) / static_cast<double>(std::max<int64_t>(1, profile.limit_bytes));
    };
    const DeviceProfile& fullest = *std::ranges::max_element(profiles_, {}, fullness);
    refused[fullest.id] = arena(fullest);
  }
  for (auto& [id, each] : open_) {
    each.weights.clear();
    each.device->resize_arena(0);
  }
  const std::vector<DeviceInfo> now = backend_->devices();
  bool fell = false;
  for (DeviceProfile& profile : profiles_) {
    if (!open_.contains(profile.id)) continue;
    // The context is ours already, so it is not among the free bytes.
    const DeviceInfo& device = now.at(profile.id);
    const int64_t context = profile.capabilities.context_bytes;
    int64_t limit = default_limit(device.free_bytes + context, device.drives_display);
    if (limit < profile.limit_bytes) {
      log::warn("another program has taken memory on device {}; planning again for {}", profile.id,
                format_bytes(limit));
    } else if (by_a_step && refused[profile.id] > 0) {
      limit = std::min(context + refused[profile.id], profile.limit_bytes) - refused[profile.id] / kStepsInArena;
      log::warn("device {} refuses memory that seems free; planning again for {}", profile.id, format_bytes(limit));
    } else {
      continue;
    }
    profile.limit_bytes = limit;
    fell = true;
  }
  return fell;
}

}  // namespace tandem
