#include "backend/device.h"

#include "base/error.h"
#include "base/format.h"

namespace tandem {

Buffer Buffer::slice(int64_t offset, int64_t size) const {
  if (offset < 0 || size < 0 || offset + size > bytes) {
    throw Error("{} bytes at {} are outside a buffer of {}", size, offset, bytes);
  }
  return {device, data + offset, size};
}

int64_t Device::resize_arena(int64_t bytes) {
  bytes = round_up(bytes, info_.capabilities.page_bytes);
  if (bytes == arena_.bytes) return bytes;
  arena_.bytes = 0;
  const int64_t refused_before = std::exchange(refused_bytes_, bytes);
  const Resized resized = do_resize(bytes);
  refused_bytes_ = refused_before;
  arena_ = {this, resized.base, bytes};
  return resized.kept;
}

void Device::check_own(const Buffer& buffer, std::string_view use) const {
  if (buffer.device != this) {
    throw Error("device {}: {} was given memory of {}", info_.id, use,
                buffer.device != nullptr ? formatted("device {}", buffer.device->info().id) : "the host");
  }
  if (buffer.data < arena_.data || buffer.data + buffer.bytes > arena_.data + arena_.bytes) {
    throw Error("device {}: {} was given memory outside the arena", info_.id, use);
  }
}

std::unique_ptr<Program> Device::compile(std::span<const Call> calls, const Buffer& workspace,
                                         const std::string& kernel) {
  check_own(workspace, "a workspace");
  for (const Call& call : calls) {
    check_own(call.output, name_of(call.op->kind));
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      if (call.op->inputs[i]) check_own(call.inputs[i], name_of(call.op->kind));
    }
  }
  auto program = do_compile(calls, workspace, kernel);
  program->device_ = this;
  return program;
}

void Device::run(const Program& program) {
  if (program.device_ != this) throw Error("device {}: was given another device's program", info_.id);
  do_run(program);
}

void Device::check_copy(const Buffer& from, const Buffer& to) const {
  if (from.bytes != to.bytes) throw Error("device {}: a copy of {} bytes into {}", info_.id, from.bytes, to.bytes);
  check_own(from.device != nullptr ? from : to, "a copy");
  if (from.device != nullptr && to.device != nullptr && !peers_.contains(to.device)) {
    throw Error("device {}: cannot copy straight to device {}", info_.id, to.device->info().id);
  }
}

void Device::copy(Stream stream, const Buffer& from, const Buffer& to) {
  check_copy(from, to);
  do_copy(stream, from, to);
}

void Device::exchange(std::span<const BufferCopy> copies) {
  for (const auto& [from, to] : copies) check_copy(from, to);
  do_exchange(copies);
}

bool Device::connect(Device& peer) {
  if (!peers_.contains(&peer) && do_connect(peer)) peers_.insert(&peer);
  return peers_.contains(&peer);
}

}  // namespace tandem
