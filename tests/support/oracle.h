// Each simple op by its definition, in doubles: what kernels and passes are checked against.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tandem::test {

using Values = std::vector<double>;

/// The content of an input or a weight, drawn from its name and exact in every dtype. Weights are scaled so that a
/// layer keeps its input's size, and int32 values are small row numbers.
Values content_of(const Tensor& tensor);

/// The outputs by name, after running each stage once on `content_of` its inputs. It knows no fused op.
std::map<std::string, Values> evaluate(const Graph& graph);

/// |actual - expected| / |expected|, which is NaN if any value is.
double relative_error(std::span<const float> actual, std::span<const double> expected);

}  // namespace tandem::test
