#include "runtime/uploader.h"

namespace tandem {

Uploader::Uploader(Device& device, WeightStore& store, int64_t buffer_bytes)
    : device_(device),
      buffer_bytes_(buffer_bytes),
      buffers_(store.staging_buffer(2 * buffer_bytes)),
      sent_{device.make_event(), device.make_event()} {}

void Uploader::upload(const HostWeights& host_weights, const Buffer& target) {
  if (const Buffer* pinned = host_weights.pinned()) return device_.copy(Stream::Upload, *pinned, target);
  for (int64_t offset = 0; offset < target.bytes; offset += buffer_bytes_, next_ = 1 - next_) {
    const Buffer piece =
        buffers_->buffer().slice(next_ * buffer_bytes_, std::min(buffer_bytes_, target.bytes - offset));
    sent_[next_]->synchronize();
    host_weights.read(offset, piece);
    device_.copy(Stream::Upload, piece, target.slice(offset, piece.bytes));
    device_.record(Stream::Upload, *sent_[next_]);
  }
}

}  // namespace tandem
