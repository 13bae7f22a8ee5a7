#include "request/request.h"

#include <random>

#include "base/error.h"
#include "base/format.h"
#include "request/fields.h"

namespace tandem {
namespace {

uint64_t random_first_seed(int count) {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(0, (uint64_t{1} << 32) - count)(entropy);
}

}  // namespace

std::string to_string(Size size) { return formatted("{}x{}", size.width, size.height); }

void check(const Request& request) {
  // A value is valid if it could have been typed, so each limit is written once, in its field.
  Request scratch;
  for (const Field& field : request_fields()) {
    if (const auto value = field.show(request)) field.set(scratch, *value);
  }
  const uint64_t largest_first_seed = kMaxSeed - (request.count - 1);
  if (request.seed.value_or(0) > largest_first_seed) {
    throw InputError("seed {}: the last of {} images would pass the largest seed; try {} or less", *request.seed,
                     request.count, largest_first_seed);
  }
}

std::vector<Request> expand(const Request& request) {
  check(request);
  uint64_t seed = request.seed ? *request.seed : random_first_seed(request.count);
  std::vector<Request> images(request.count, request);
  for (Request& image : images) {
    image.count = 1;
    image.seed = seed++;
  }
  return images;
}

}  // namespace tandem
