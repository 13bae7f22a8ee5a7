// A slice of the CPU. Its streams are threads, so a missing wait is a real race that ThreadSanitizer can find.
#pragma once

#include <array>
#include <mutex>

#include "backend/cpu/cpu_stream.h"
#include "backend/device.h"

namespace tandem::cpu {

class CpuDevice : public Device {
 public:
  CpuDevice(const DeviceInfo& info, int threads, double link_limit);

  std::unique_ptr<Event> make_event() override;
  void record(Stream stream, Event& event) override;
  void wait(Stream stream, const Event& event) override;
  void synchronize() override;

 protected:
  Resized do_resize(int64_t bytes) override;
  std::unique_ptr<Program> do_compile(std::span<const Call> calls, const Buffer& workspace,
                                      const std::string& kernel) override;
  void do_run(const Program& program) override;
  void do_copy(Stream stream, const Buffer& from, const Buffer& to) override;
  void do_exchange(std::span<const BufferCopy> copies) override;

 private:
  /// Address space for the largest arena, of which only the arena is accessible.
  struct Reservation {
    explicit Reservation(int64_t size);
    Reservation(const Reservation&) = delete;
    ~Reservation();

    std::byte* base;
    int64_t bytes;
    int64_t used = 0;
  };

  CpuStream& stream_of(Stream stream) { return streams_[static_cast<size_t>(stream)]; }

  int threads_;
  double link_limit_;
  /// Under a limit, both streams that upload take turns on the link.
  std::mutex uplink_;
  Reservation memory_;
  std::array<CpuStream, kStreams> streams_;
};

}  // namespace tandem::cpu
