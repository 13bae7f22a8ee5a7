// CPU slices that count what they are asked to do, and can misbehave as real machines do.
#pragma once

#include <atomic>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/cpu_device.h"
#include "base/error.h"

namespace tandem::test {

class WatchedBackend : public Backend {
 public:
  enum class Peers : uint8_t { None, Working, DeliverZeros };

  struct Slice {
    std::atomic<int64_t> free_bytes = kGiB;
    std::atomic<int64_t> arena_bytes = 0;
    std::atomic<int64_t> peak_arena_bytes = 0;
    std::atomic<int64_t> uploaded_bytes = 0;
    std::atomic<int64_t> peer_copies = 0;
    /// Called before each program is queued, on the thread that queues it.
    std::function<void()> before_run = [] {};
  };

  explicit WatchedBackend(int count) : slices(count), cpu_({.slices = std::vector(count, 1)}) {}

  std::vector<DeviceInfo> devices() override {
    std::vector<DeviceInfo> devices = cpu_.devices();
    // The engine keeps a margin of what is free.
    for (DeviceInfo& device : devices)
      device.free_bytes = slices[device.id].free_bytes - slices[device.id].arena_bytes + 256 * kMiB;
    return devices;
  }

  std::unique_ptr<Device> open(int id) override { return std::make_unique<Watched>(cpu_.devices().at(id), *this); }

  bool pin(const Buffer& memory) override {
    const std::scoped_lock lock(mutex_);
    if (host_bytes_ + memory.bytes > pinnable_bytes) {
      pinning_limit_ = host_bytes_;
      return false;
    }
    peak_host_bytes = std::max<int64_t>(peak_host_bytes, host_bytes_ += memory.bytes);
    return true;
  }

  void unpin(const Buffer& memory) override {
    const std::scoped_lock lock(mutex_);
    host_bytes_ -= memory.bytes;
  }

  bool is_under_wsl2() const override { return under_wsl2; }
  int64_t pinning_limit() const override { return pinning_limit_; }

  std::deque<Slice> slices;
  bool under_wsl2 = false;
  int64_t pinnable_bytes = std::numeric_limits<int64_t>::max();
  Peers peers = Peers::None;
  std::atomic<int64_t> peak_host_bytes = 0;

 private:
  class Watched : public cpu::CpuDevice {
   public:
    Watched(const DeviceInfo& info, WatchedBackend& backend)
        : CpuDevice(info, 1, 0), backend_(backend), slice_(backend.slices[info.id]) {}

   protected:
    Resized do_resize(int64_t bytes) override {
      const bool granted = bytes <= slice_.free_bytes;
      slice_.arena_bytes = granted ? bytes : 0;
      slice_.peak_arena_bytes = std::max<int64_t>(slice_.peak_arena_bytes, slice_.arena_bytes);
      const Resized resized = CpuDevice::do_resize(slice_.arena_bytes);
      if (!granted) throw MemoryError("out of memory");
      return resized;
    }

    void do_run(const Program& program) override {
      slice_.before_run();
      CpuDevice::do_run(program);
    }

    void do_copy(Stream stream, const Buffer& from, const Buffer& to) override {
      const bool direct = from.device != nullptr && to.device != nullptr;
      slice_.peer_copies += direct ? 1 : 0;
      slice_.uploaded_bytes += stream == Stream::Upload ? from.bytes : 0;
      if (direct && backend_.peers == Peers::DeliverZeros) {
        std::memset(to.data, 0, to.bytes);
      } else {
        CpuDevice::do_copy(stream, from, to);
      }
    }

    bool do_connect(Device& /*peer*/) override { return backend_.peers != Peers::None; }

   private:
    WatchedBackend& backend_;
    Slice& slice_;
  };

  cpu::CpuBackend cpu_;
  std::mutex mutex_;
  int64_t host_bytes_ = 0;
  std::atomic<int64_t> pinning_limit_ = std::numeric_limits<int64_t>::max();
};

}  // namespace tandem::test
