#pragma once

#include "base/error.h"

namespace tandem {

/// From `Device::compile`, when every kernel for an op is unsuited or gives wrong results. The device still works.
class NoKernel : public Error {
 public:
  using Error::Error;
};

}  // namespace tandem
