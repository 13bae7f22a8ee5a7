#include "jobs/fault.h"

#include <algorithm>
#include <array>

#include "vision/face.h"
#include "weights/catalog.h"

namespace tandem {
namespace {

struct Meaning {
  Code code;
  std::string_view name;
  int status;
};

constexpr std::array<Meaning, 18> kMeanings = {{
    {Code::InvalidRequest, "invalid_request", 400},
    {Code::Unsupported, "unsupported", 400},
    {Code::UnknownModel, "unknown_model", 400},
    {Code::NoFace, "no_face", 422},
    {Code::DoesNotFit, "does_not_fit", 422},
    {Code::Unauthorized, "unauthorized", 401},
    {Code::Forbidden, "forbidden", 403},
    {Code::NotFound, "not_found", 404},
    {Code::MethodNotAllowed, "method_not_allowed", 405},
    {Code::KeyReused, "idempotency_key_reused", 409},
    {Code::TooLarge, "too_large", 413},
    {Code::QueueFull, "queue_full", 429},
    {Code::TooManyConnections, "too_many_connections", 429},
    {Code::Cancelled, "cancelled", 410},
    {Code::StorageFailed, "storage_failed", 507},
    {Code::EngineCrashed, "engine_crashed", 500},
    {Code::Unavailable, "unavailable", 503},
    {Code::Internal, "internal", 500},
}};

const Meaning& meaning_of(Code code) { return *std::ranges::find(kMeanings, code, &Meaning::code); }

template <class T>
bool is(const std::exception& error) {
  return dynamic_cast<const T*>(&error) != nullptr;
}

Code code_of(const std::exception& error) {
  if (is<NoFace>(error)) return Code::NoFace;
  if (is<UnknownName>(error)) return Code::UnknownModel;
  if (is<Unsupported>(error)) return Code::Unsupported;
  if (is<InputError>(error)) return Code::InvalidRequest;
  if (is<MemoryError>(error)) return Code::DoesNotFit;
  return is<Cancelled>(error) ? Code::Cancelled : Code::Internal;
}

}  // namespace

std::string_view name_of(Code code) { return meaning_of(code).name; }

Code code_named(std::string_view name) {
  const auto* found = std::ranges::find(kMeanings, name, &Meaning::name);
  return found == kMeanings.end() ? Code::Internal : found->code;
}

int http_status(Code code) { return meaning_of(code).status; }

bool is_bad_input(Code code) { return http_status(code) == http_status(Code::InvalidRequest); }

Fault fault_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Fault& fault) {
    return fault;
  } catch (const std::exception& other) {
    return {code_of(other), "{}", other.what()};
  }
}

}  // namespace tandem
