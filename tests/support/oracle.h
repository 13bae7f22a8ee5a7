// Each simple op by its definition, in doubles: what kernels and passes are checked against.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tandem::test {

using Values = std::vector<double>;

/// The content of an input or a weight, as a device holds it. It is drawn from the name, and exact in every float type.
/// Weights are scaled so that a layer keeps about its input's size, and int32 values are small row numbers.
void write_content(const Tensor& tensor, std::byte* target);

/// The outputs by name, after running each stage once on that content. It knows no fused op.
std::map<std::string, Values> evaluate(const Graph& graph);

/// |actual - expected| / |expected|, which is NaN if any value is.
double relative_error(std::span<const float> actual, std::span<const double> expected);

}  // namespace tandem::test
