#include "backend/cuda/arena.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "base/error.h"
#include "base/handle.h"
#include "base/shape.h"

namespace tandem::cuda {
namespace {

constexpr int64_t kPieceBytes = 128 * kMiB;

CUmemAllocationProp on_card(int ordinal) {
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal}};
}

}  // namespace

Arena::Arena(const Card& card) : reserved_(round_up(card.total_bytes, kPieceBytes)), users_{card.ordinal} {
  TANDEM_CHECK(cuMemAddressReserve(&base_, reserved_, 0, 0, 0));
}

Arena::~Arena() {
  unmap_past(0);
  cuMemAddressFree(base_, reserved_);
}

int64_t Arena::page_bytes(int ordinal) {
  const CUmemAllocationProp properties = on_card(ordinal);
  size_t bytes = 0;
  TANDEM_CHECK(cuMemGetAllocationGranularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
  return static_cast<int64_t>(bytes);
}

std::byte* Arena::base() const { return std::bit_cast<std::byte*>(base_); }

int64_t Arena::resize(int64_t bytes) {
  unmap_past(bytes);
  const int64_t kept = mapped_;
  try {
    if (bytes > reserved_) throw MemoryError("the card has less than {}", format_bytes(bytes));
    while (mapped_ < bytes) map_piece(std::min(kPieceBytes, bytes - mapped_));
  } catch (const Error&) {
    unmap_past(0);
    throw;
  }
  return kept;
}

void Arena::map_piece(int64_t bytes) {
  const CUmemAllocationProp properties = on_card(users_.front());
  Handle<CUmemGenericAllocationHandle, cuMemRelease> memory;  // The mapping keeps the memory alive.
  check(cuMemCreate(memory.out(), bytes, &properties, 0), "cuMemCreate");
  check(cuMemMap(base_ + mapped_, bytes, 0, memory.get(), 0), "cuMemMap");
  pieces_.push_back(bytes);
  mapped_ += bytes;
  grant(mapped_ - bytes, bytes);
}

void Arena::unmap_past(int64_t bytes) {
  for (; mapped_ > bytes; pieces_.pop_back()) {
    mapped_ -= pieces_.back();
    cuMemUnmap(base_ + mapped_, pieces_.back());
  }
}

void Arena::grant(int64_t offset, int64_t bytes) {
  for (const int ordinal : users_) {
    const CUmemAccessDesc access{.location = on_card(ordinal).location, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUresult status = cuMemSetAccess(base_ + offset, bytes, &access, 1);
    // Drops a peer that cannot be given access, or every later resize would fail too.
    if (status != CUDA_SUCCESS && ordinal != users_.front()) std::erase(users_, ordinal);
    check(status, "cuMemSetAccess");
  }
}

void Arena::share_with(int ordinal) {
  users_.push_back(ordinal);
  if (mapped_ > 0) grant(0, mapped_);
}

}  // namespace tandem::cuda
