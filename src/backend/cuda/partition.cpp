#include "backend/cuda/partition.h"

#include <numeric>

#include "base/error.h"
#include "base/text.h"

namespace tandem::cuda {

Partition::Partition(const Card& card, const std::vector<int>& slices) {
  // Groups can be joined only if they come from one split, so split by what all the slices have in common.
  const unsigned unit = std::accumulate(slices.begin(), slices.end(), 0, std::gcd<int, int>);
  const unsigned needed = std::accumulate(slices.begin(), slices.end(), 0) / unit;

  TANDEM_CHECK(cudaSetDevice(card.ordinal));
  CUdevResource whole{};
  CUdevResource rest{};
  std::vector<CUdevResource> groups(needed);
  unsigned made = needed;
  TANDEM_CHECK(cuDeviceGetDevResource(card.ordinal, &whole, CU_DEV_RESOURCE_TYPE_SM));
  const CUresult status = cuDevSmResourceSplitByCount(groups.data(), &made, &whole, &rest, 0, unit);
  if (status != CUDA_SUCCESS || made < needed || groups.front().sm.smCount != unit) {
    throw InputError("--slices cuda:{}: {} has {} SMs, and gives them out in multiples of {}; ask for fewer or others",
                     join(slices, ","), card.name, card.sms,
                     std::max(whole.sm.minSmPartitionSize, whole.sm.smCoscheduledAlignment));
  }

  const auto make_context = [&](CUdevResource* first, unsigned count) {
    CUdevResourceDesc description = nullptr;
    Context context;
    TANDEM_CHECK(cuDevResourceGenerateDesc(&description, first, count));
    TANDEM_CHECK(cuGreenCtxCreate(context.out(), description, card.ordinal, CU_GREEN_CTX_DEFAULT_STREAM));
    return context;
  };
  CUdevResource* next = groups.data();
  for (const int sms : slices) {
    slices_.push_back(make_context(next, sms / unit));
    next += sms / unit;
  }
  if (rest.sm.smCount > 0) spare_ = make_context(&rest, 1);
}

StreamHandle make_stream(CUgreenCtx context) {
  StreamHandle stream;
  if (context != nullptr) {
    TANDEM_CHECK(cuGreenCtxStreamCreate(stream.out(), context, CU_STREAM_NON_BLOCKING, 0));
  } else {
    TANDEM_CHECK(cudaStreamCreateWithFlags(stream.out(), cudaStreamNonBlocking));
  }
  return stream;
}

}  // namespace tandem::cuda
