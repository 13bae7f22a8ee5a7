#include "jobs/api_error.h"

#include <algorithm>
#include <array>

#include "vision/face.h"
#include "weights/catalog/catalog.h"

namespace tandem {
namespace {

struct Meaning {
  ErrorCode code;
  std::string_view name;
  int status;
};

constexpr std::array<Meaning, 18> kMeanings = {{
    {ErrorCode::InvalidRequest, "invalid_request", 400},
    {ErrorCode::Unsupported, "unsupported", 400},
    {ErrorCode::UnknownModel, "unknown_model", 400},
    {ErrorCode::NoFace, "no_face", 422},
    {ErrorCode::DoesNotFit, "does_not_fit", 422},
    {ErrorCode::Unauthorized, "unauthorized", 401},
    {ErrorCode::Forbidden, "forbidden", 403},
    {ErrorCode::NotFound, "not_found", 404},
    {ErrorCode::MethodNotAllowed, "method_not_allowed", 405},
    {ErrorCode::KeyReused, "idempotency_key_reused", 409},
    {ErrorCode::TooLarge, "too_large", 413},
    {ErrorCode::QueueFull, "queue_full", 429},
    {ErrorCode::TooManyConnections, "too_many_connections", 429},
    {ErrorCode::Cancelled, "cancelled", 410},
    {ErrorCode::StorageFailed, "storage_failed", 507},
    {ErrorCode::EngineCrashed, "engine_crashed", 500},
    {ErrorCode::Unavailable, "unavailable", 503},
    {ErrorCode::Internal, "internal", 500},
}};

const Meaning& meaning_of(ErrorCode code) { return *std::ranges::find(kMeanings, code, &Meaning::code); }

template <class T>
bool is(const std::exception& error) {
  return dynamic_cast<const T*>(&error) != nullptr;
}

ErrorCode code_of(const std::exception& error) {
  if (is<NoFace>(error)) return ErrorCode::NoFace;
  if (is<UnknownName>(error)) return ErrorCode::UnknownModel;
  if (is<Unsupported>(error)) return ErrorCode::Unsupported;
  if (is<InputError>(error)) return ErrorCode::InvalidRequest;
  if (is<MemoryError>(error)) return ErrorCode::DoesNotFit;
  return is<Cancelled>(error) ? ErrorCode::Cancelled : ErrorCode::Internal;
}

}  // namespace

std::string_view name_of(ErrorCode code) { return meaning_of(code).name; }

ErrorCode code_named(std::string_view name) {
  const auto* found = std::ranges::find(kMeanings, name, &Meaning::name);
  return found == kMeanings.end() ? ErrorCode::Internal : found->code;
}

int http_status(ErrorCode code) { return meaning_of(code).status; }

bool is_bad_input(ErrorCode code) { return http_status(code) == http_status(ErrorCode::InvalidRequest); }

ApiError api_error_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const ApiError& fault) {
    return fault;
  } catch (const std::exception& other) {
    return {code_of(other), "{}", other.what()};
  }
}

bool unless_gone(const std::function<void()>& use_job) {
  try {
    use_job();
    return true;
  } catch (const ApiError& error) {
    if (error.code != ErrorCode::NotFound) throw;
    return false;
  }
}

}  // namespace tandem
