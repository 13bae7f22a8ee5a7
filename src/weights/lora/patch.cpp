#include "weights/lora/patch.h"

#include "base/format.h"

namespace tandem {

std::string LoraPatch::identity() const {
  std::string text = formatted("{}*{}@{}", static_cast<int>(kind), gain, first_row);
  const auto add = [&](const LoraFactors& factors) {
    text += " " + factors.up.identity();
    if (factors.down) text += " " + factors.down->identity();
    if (factors.core) text += " " + factors.core->identity();
  };
  add(first);
  if (second) add(*second);
  if (magnitude) text += " /" + magnitude->lengths.identity();
  if (magnitude && magnitude->fused) text += " of " + magnitude->fused->identity();
  return text;
}

}  // namespace tandem
