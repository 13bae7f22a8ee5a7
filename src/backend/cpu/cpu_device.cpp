#include "backend/cpu/cpu_device.h"

#include <sys/mman.h>

#include <chrono>
#include <cstring>

#include "backend/cpu/kernels.h"
#include "backend/cpu/openmp.h"
#include "base/bytes.h"
#include "base/error.h"

namespace tandem::cpu {
namespace {

class CpuEvent : public Event {
 public:
  void synchronize() override {
    if (const std::shared_future<void> point = latest(); point.valid()) point.get();
  }

  std::shared_future<void> latest() const {
    const std::scoped_lock lock(mutex_);
    return reached_;
  }

  void record(std::shared_future<void> point) {
    const std::scoped_lock lock(mutex_);
    reached_ = std::move(point);
  }

 private:
  mutable std::mutex mutex_;
  std::shared_future<void> reached_;
};

struct CpuProgram : Program {
  std::vector<Kernel> kernels;
};

Kernel prepare(const Call& call, const Buffer& workspace) {
  switch (call.op->kind) {
    case OpKind::Copy:
    case OpKind::Silu:
    case OpKind::Gelu:
    case OpKind::TanhGelu:
    case OpKind::Tanh:
    case OpKind::Exp:
    case OpKind::Sqrt:
    case OpKind::QuickGelu: return unary(call);
    case OpKind::Add:
    case OpKind::Subtract:
    case OpKind::Multiply:
    case OpKind::Divide:
    case OpKind::Prelu:
    case OpKind::Gated: return binary(call);
    case OpKind::Quantise: return quantise(call);
    case OpKind::Concat: return concat(call);
    case OpKind::Upsample: return upsample(call);
    case OpKind::Gather: return gather(call);
    case OpKind::Sinusoid: return sinusoid(call);
    case OpKind::Rotary: return rotary(call);
    case OpKind::Linear: return linear(call, workspace);
    case OpKind::Conv: return conv(call, workspace);
    case OpKind::Attention: return attention(call, workspace);
    case OpKind::LayerNorm: return layer_norm(call);
    case OpKind::GroupStats: return group_stats(call);
    case OpKind::GroupNorm: return group_norm(call);
  }
  throw Error("the CPU has no kernel for op {}", static_cast<int>(call.op->kind));
}

}  // namespace

CpuDevice::Reservation::Reservation(int64_t size)
    : base(static_cast<std::byte*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))), bytes(size) {
  if (base == MAP_FAILED) throw MemoryError("cannot reserve {} of address space; see ulimit -v", format_bytes(size));
  madvise(base, bytes, MADV_HUGEPAGE);
}

CpuDevice::Reservation::~Reservation() { munmap(base, bytes); }

CpuDevice::CpuDevice(const DeviceInfo& info, int threads, double link_limit)
    : Device(info),
      threads_(threads),
      link_limit_(link_limit),
      memory_(info.total_bytes),
      streams_{CpuStream(threads), CpuStream(1), CpuStream(1), CpuStream(1)} {}

Device::Resized CpuDevice::do_resize(int64_t bytes) {
  const bool granted = bytes <= memory_.bytes && mprotect(memory_.base, bytes, PROT_READ | PROT_WRITE) == 0;
  const int64_t before = std::exchange(memory_.used, granted ? bytes : 0);
  if (before > memory_.used) {
    madvise(memory_.base + memory_.used, before - memory_.used, MADV_DONTNEED);
    mprotect(memory_.base + memory_.used, before - memory_.used, PROT_NONE);
  }
  if (!granted) throw MemoryError("device {}: cannot allocate {}", info().id, format_bytes(bytes));
  return {memory_.base, std::min(before, bytes)};
}

std::unique_ptr<Program> CpuDevice::do_compile(std::span<const Call> calls, const Buffer& workspace,
                                               const std::string& /*kernel*/) {
  // Devices compile one at a time. Compiling is quick, and ThreadSanitizer cannot see the locks of oneDNN's shared
  // cache.
  static std::mutex compiling;
  const std::scoped_lock lock(compiling);
  // oneDNN partitions a primitive's work when it is created, by the creating thread's OpenMP thread count.
  return std::async(std::launch::async,
                    [&] {
                      set_thread_count(threads_);
                      auto program = std::make_unique<CpuProgram>();
                      for (const Call& call : calls) program->kernels.push_back(prepare(call, workspace));
                      return program;
                    })
      .get();
}

void CpuDevice::do_run(const Program& program) {
  stream_of(Stream::Compute).push([&program] {
    for (const Kernel& kernel : static_cast<const CpuProgram&>(program).kernels) kernel();
  });
}

void CpuDevice::do_copy(Stream stream, const Buffer& from, const Buffer& to) {
  const bool limited = link_limit_ > 0 && stream != Stream::Compute;
  const std::chrono::duration<double> least(limited ? static_cast<double>(from.bytes) / link_limit_ : 0);
  stream_of(stream).push([=, this] {
    std::unique_lock turn(uplink_, std::defer_lock);
    if (limited && stream != Stream::Download) turn.lock();
    const auto start = std::chrono::steady_clock::now();
    std::memcpy(to.data, from.data, from.bytes);
    std::this_thread::sleep_until(start + least);
  });
}

void CpuDevice::do_exchange(std::span<const BufferCopy> copies) {
  for (const auto& [from, to] : copies) {
    const std::chrono::duration<double> least(link_limit_ > 0 ? static_cast<double>(from.bytes) / link_limit_ : 0);
    stream_of(Stream::Compute).push([=] {
      const auto start = std::chrono::steady_clock::now();
      std::memcpy(to.data, from.data, from.bytes);
      std::this_thread::sleep_until(start + least);
    });
  }
}

std::unique_ptr<Event> CpuDevice::make_event() { return std::make_unique<CpuEvent>(); }

void CpuDevice::record(Stream stream, Event& event) {
  static_cast<CpuEvent&>(event).record(stream_of(stream).record_event());
}

void CpuDevice::wait(Stream stream, const Event& event) {
  const std::shared_future<void> reached = static_cast<const CpuEvent&>(event).latest();
  if (reached.valid()) stream_of(stream).push([reached] { reached.get(); });
}

void CpuDevice::synchronize() {
  std::vector<std::shared_future<void>> events;
  for (CpuStream& each : streams_) events.push_back(each.record_event());
  for (const auto& event : events) event.wait();  // Every stream is idle before any failure is thrown.
  for (const auto& event : events) event.get();
}

}  // namespace tandem::cpu
