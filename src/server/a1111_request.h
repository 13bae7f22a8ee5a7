// The body of A1111's txt2img and img2img as a request. A field that it does not know is ignored, and one that asks for
// what Tandem cannot do is a Fault with the code Unsupported.
#pragma once

#include "server/desk.h"
#include "vision/patch.h"

namespace tandem {

struct A1111Request {
  Request request;
  Encoding encoding;
  /// For inpainting, where A1111 lays what is drawn over the picture that it was given.
  std::optional<Patch> patch;
};

/// `options` are those of /sdapi/v1/options, which the body may override.
A1111Request read_a1111_request(const Json& body, Json options, bool from_image, const Desk& desk);

/// Sets the fields that A1111 keeps among its options.
void apply_a1111_options(const Json& options, Request& request);

}  // namespace tandem
