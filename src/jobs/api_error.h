// Errors as clients see them: a stable code and a message. Every exception becomes one here.
#pragma once

#include <exception>
#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace tandem {

enum class ErrorCode {
  InvalidRequest,
  Unsupported,
  UnknownModel,
  NoFace,
  DoesNotFit,
  Unauthorized,
  Forbidden,
  NotFound,
  MethodNotAllowed,
  KeyReused,
  TooLarge,
  QueueFull,
  TooManyConnections,
  Cancelled,
  StorageFailed,
  EngineCrashed,
  Unavailable,
  Internal,
};

/// "no_face". These names are stored, and are part of the API.
std::string_view name_of(ErrorCode code);
/// An unknown name is Internal.
ErrorCode code_named(std::string_view name);
int http_status(ErrorCode code);
/// Whether the request itself is wrong, wherever it is sent.
bool is_bad_input(ErrorCode code);

class ApiError : public Error {
 public:
  template <class... Args>
  ApiError(ErrorCode its_code, std::format_string<Args...> message, Args&&... args)
      : Error(message, std::forward<Args>(args)...), code(its_code) {}

  ErrorCode code;
};

ApiError api_error_of(const std::exception_ptr& error);

/// Returns false if `use_job` found its job deleted, which another client may do at any moment.
bool unless_gone(const std::function<void()>& use_job);

/// Makes a message fit for clients: see PathRedactor.
using Redact = std::function<std::string(std::string)>;
inline ApiError redacted(const ApiError& fault, const Redact& redact) {
  return {fault.code, "{}", redact(fault.what())};
}

}  // namespace tandem
