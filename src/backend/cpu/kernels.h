// The CPU's kernel for each op. Each function does the set-up once, and returns what runs every time.
// Activations are fp32; only Copy, Quantise and the large weights may be narrower.
#pragma once

#include <functional>

#include "backend/device.h"

namespace tandem::cpu {

using Kernel = std::function<void()>;

Kernel unary(const Call& call);
Kernel binary(const Call& call);
Kernel quantise(const Call& call);
Kernel concat(const Call& call);
Kernel upsample(const Call& call);
Kernel gather(const Call& call);
Kernel sinusoid(const Call& call);

Kernel linear(const Call& call, const Buffer& workspace);
Kernel conv(const Call& call, const Buffer& workspace);
Kernel attention(const Call& call, const Buffer& workspace);

Kernel layer_norm(const Call& call);
Kernel rotary(const Call& call);
Kernel group_stats(const Call& call);
Kernel group_norm(const Call& call);

/// Pieces that the kernels above share.
Kernel copy(const View& from, const Buffer& source, const View& to, const Buffer& target);
/// Any view, quantised or not, as dense fp32.
Kernel widen(const View& from, const Buffer& source, const Buffer& target);
/// In place. Empty for a factor of 1.
Kernel multiply(const Buffer& values, float factor);
/// Applies an op of one input, such as Silu, to all of a dense buffer, in place.
Kernel activate(OpKind kind, const Buffer& values);
/// Applies what has been fused into a Linear or a LayerNorm to its output, in place.
Kernel epilogue(const Call& call);

}  // namespace tandem::cpu
