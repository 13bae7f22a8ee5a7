#include "backend/host_buffer.h"

#include <sys/mman.h>

#include <mutex>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"

namespace tandem {

HostBuffer::HostBuffer(Backend& backend, int64_t bytes) : backend_(backend) {
  if (bytes == 0) return;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw MemoryError("cannot allocate {} of host memory", format_bytes(bytes));
  madvise(memory, bytes, MADV_HUGEPAGE);  // Pinning takes time for each page.
  buffer_ = {.data = static_cast<std::byte*>(memory), .bytes = bytes};
  pinned_ = backend.pin(buffer_);
  if (!pinned_) {
    static std::once_flag warned;
    std::call_once(warned, [] { log::warn("cannot pin more host memory, so copies will be slower"); });
  }
}

HostBuffer::~HostBuffer() {
  if (pinned_) backend_.unpin(buffer_);
  if (buffer_.data != nullptr) munmap(buffer_.data, buffer_.bytes);
}

}  // namespace tandem
