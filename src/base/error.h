// The exceptions that Tandem throws. The type says whose fault it is; the message names the thing, the value seen
// and the way out. Only the outermost layer turns a type into an exit status.
#pragma once

#include <stdexcept>
#include <utility>

#include "base/format.h"

namespace tandem {

/// A failure that the user's input did not cause: a driver, the disk, the network or a bug.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(std::format_string<Args...> message, Args&&... args)
      : std::runtime_error(formatted(message, std::forward<Args>(args)...)) {}
};

/// An option, a request or a file that is wrong.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A request for something that another program does and Tandem does not.
class Unsupported : public InputError {
 public:
  using InputError::InputError;
};

/// Work that does not fit in the memory allowed or available.
class MemoryError : public Error {
 public:
  using Error::Error;
};

/// The caller asked to stop.
class Cancelled : public Error {
 public:
  Cancelled() : Error("cancelled") {}
};

}  // namespace tandem
