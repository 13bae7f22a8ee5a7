// Every loop over values has a fixed length, so that the compiler vectorises it.
#include "formats/tensor/gguf_blocks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "base/shape.h"

namespace tandem {
namespace {

/// The values in a block of the plain types, and in one of the K types.
constexpr int kSmall = 32;
constexpr int kLarge = 256;

template <int kCount>
using Codes = std::array<int8_t, kCount>;

/// An fp16. Without F16C the compiler's own conversion is a call, which costs as much as the rest of a small block.
float half_at(const uint8_t* bytes) {
  const uint32_t magnitude = (bytes[0] | (bytes[1] & 0x7fU) << 8) << 13;
  const bool is_finite = (bytes[1] & 0x7c) != 0x7c;
  const float value =
      is_finite ? std::bit_cast<float>(magnitude) * 0x1p112F : std::bit_cast<float>(magnitude | 0x7f800000);
  return bytes[1] < 0x80 ? value : -value;
}

/// Bytes come in runs of `kRun`. A run gives the lowest `kBits` of each of its bytes, then the next, and so on.
template <int kCount, int kBits, int kRun>
Codes<kCount> unpack(const uint8_t* bytes) {
  constexpr int kFields = 8 / kBits;
  std::array<uint8_t, kCount / kFields> packed;
  std::memcpy(packed.data(), bytes, packed.size());
  Codes<kCount> codes;
  for (int run = 0; run < kCount / kRun; ++run) {
    const uint8_t* from = &packed[run / kFields * kRun];
    const int shift = run % kFields * kBits;
    for (int i = 0; i < kRun; ++i) codes[run * kRun + i] = static_cast<int8_t>(from[i] >> shift & ((1 << kBits) - 1));
  }
  return codes;
}

/// Codes that are stored in two pieces, less `zero`.
template <size_t kCount>
std::array<int8_t, kCount> combine(std::array<int8_t, kCount> low, const std::array<int8_t, kCount>& high, int low_bits,
                                   int zero = 0) {
  for (size_t i = 0; i < kCount; ++i) low[i] = static_cast<int8_t>((low[i] | high[i] << low_bits) - zero);
  return low;
}

template <int kCount>
void expand(const int8_t* __restrict codes, float scale, float least, float* __restrict values) {
  for (int i = 0; i < kCount; ++i) values[i] = scale * static_cast<float>(codes[i]) + least;
}

Codes<kSmall> nibbles(const uint8_t* bytes) { return unpack<kSmall, 4, 16>(bytes); }

/// Four bytes with each code's fifth bit, and then the nibbles.
Codes<kSmall> five_bit_codes(const uint8_t* bytes, int zero) {
  Codes<kSmall> high;
  for (int byte = 0; byte < 4; ++byte) {
    // Copies of the byte, each masked to one bit, which the sum carries to the top of its copy.
    const uint64_t masked = bytes[byte] * 0x0101010101010101U & 0x8040201008040201U;
    const uint64_t bits = (masked + 0x7f7f7f7f7f7f7f7fU) >> 7 & 0x0101010101010101U;
    std::memcpy(&high[8 * byte], &bits, sizeof(bits));
  }
  return combine(nibbles(bytes + 4), high, 4, zero);
}

void q8_0(const uint8_t* block, float* values) {
  expand<kSmall>(reinterpret_cast<const int8_t*>(block + 2), half_at(block), 0, values);
}

void q4_0(const uint8_t* block, float* values) {
  expand<kSmall>(combine(nibbles(block + 2), {}, 4, 8).data(), half_at(block), 0, values);
}

void q4_1(const uint8_t* block, float* values) {
  expand<kSmall>(nibbles(block + 4).data(), half_at(block), half_at(block + 2), values);
}

void q5_0(const uint8_t* block, float* values) {
  expand<kSmall>(five_bit_codes(block + 2, 16).data(), half_at(block), 0, values);
}

void q5_1(const uint8_t* block, float* values) {
  expand<kSmall>(five_bit_codes(block + 4, 0).data(), half_at(block), half_at(block + 2), values);
}

/// Sixteen runs of values, each with an integer scale.
void expand_runs(const Codes<kLarge>& codes, const int8_t* scales, float unit, float* values) {
  for (int run = 0; run < 16; ++run) {
    expand<16>(&codes[16 * run], unit * static_cast<float>(scales[run]), 0, values + 16 * run);
  }
}

void q2_k(const uint8_t* block, float* values) {
  const auto codes = unpack<kLarge, 2, 32>(block + 16);
  const float unit = half_at(block + 80);
  const float least_unit = -half_at(block + 82);
  for (int run = 0; run < 16; ++run) {
    expand<16>(&codes[16 * run], unit * static_cast<float>(block[run] & 15),
               least_unit * static_cast<float>(block[run] >> 4), values + 16 * run);
  }
}

void q3_k(const uint8_t* block, float* values) {
  const auto codes = combine(unpack<kLarge, 2, 32>(block + 32), unpack<kLarge, 1, 32>(block), 2, 4);
  const auto scales = combine(unpack<16, 4, 8>(block + 96), unpack<16, 2, 4>(block + 104), 4, 32);
  expand_runs(codes, scales.data(), half_at(block + 108), values);
}

/// Q4_K and Q5_K open with two units, and then six bits for the scale and for the least value of each of eight runs.
void expand_with_minima(const Codes<kLarge>& codes, const uint8_t* block, float* values) {
  const float unit = half_at(block);
  const float least_unit = -half_at(block + 2);
  const uint8_t* packed = block + 4;
  for (int run = 0; run < 8; ++run) {
    const int scale = run < 4 ? packed[run] & 63 : (packed[run + 4] & 15) | packed[run - 4] >> 6 << 4;
    const int least = run < 4 ? packed[run + 4] & 63 : packed[run + 4] >> 4 | packed[run] >> 6 << 4;
    expand<32>(&codes[32 * run], unit * static_cast<float>(scale), least_unit * static_cast<float>(least),
               values + 32 * run);
  }
}

void q4_k(const uint8_t* block, float* values) { expand_with_minima(unpack<kLarge, 4, 32>(block + 16), block, values); }

void q5_k(const uint8_t* block, float* values) {
  expand_with_minima(combine(unpack<kLarge, 4, 32>(block + 48), unpack<kLarge, 1, 32>(block + 16), 4), block, values);
}

void q6_k(const uint8_t* block, float* values) {
  const auto codes = combine(unpack<kLarge, 4, 64>(block), unpack<kLarge, 2, 32>(block + 128), 4, 32);
  expand_runs(codes, reinterpret_cast<const int8_t*>(block + 192), half_at(block + 208), values);
}

/// The IQ4 types' nibbles stand for uneven levels.
void expand_levels(const uint8_t* bytes, float scale, float* values) {
  static constexpr Codes<16> kLevels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  Codes<kSmall> codes = nibbles(bytes);
  for (int8_t& code : codes) code = kLevels[code];
  expand<kSmall>(codes.data(), scale, 0, values);
}

void iq4_nl(const uint8_t* block, float* values) { expand_levels(block + 2, half_at(block), values); }

void iq4_xs(const uint8_t* block, float* values) {
  const auto scales = combine(unpack<8, 4, 1>(block + 4), unpack<8, 2, 1>(block + 2), 4, 32);
  for (int run = 0; run < 8; ++run) {
    expand_levels(block + 8 + 16 * run, half_at(block) * static_cast<float>(scales[run]), values + kSmall * run);
  }
}

constexpr auto kBlockTypes = std::to_array<BlockType>({
    {"Q8_0", kSmall, 34, q8_0},
    {"Q4_0", kSmall, 18, q4_0},
    {"Q4_1", kSmall, 20, q4_1},
    {"Q5_0", kSmall, 22, q5_0},
    {"Q5_1", kSmall, 24, q5_1},
    {"Q2_K", kLarge, 84, q2_k},
    {"Q3_K", kLarge, 110, q3_k},
    {"Q4_K", kLarge, 144, q4_k},
    {"Q5_K", kLarge, 176, q5_k},
    {"Q6_K", kLarge, 210, q6_k},
    {"IQ4_NL", kSmall, 18, iq4_nl},
    {"IQ4_XS", kLarge, 136, iq4_xs},
});

class Blocks : public Encoding {
 public:
  Blocks(const BlockType& type, std::shared_ptr<const File> file, int64_t offset)
      : type_(type), file_(std::move(file)), offset_(offset) {}

  void decode(int64_t first, std::span<float> values) const override {
    const int64_t first_block = first / type_.values;
    std::vector<uint8_t> blocks((ceil_div(first + std::ssize(values), type_.values) - first_block) * type_.bytes);
    file_->read(offset_ + first_block * type_.bytes, std::as_writable_bytes(std::span(blocks)));
    int64_t skipped = first % type_.values;
    for (const uint8_t* block = blocks.data(); !values.empty(); block += type_.bytes, skipped = 0) {
      const int64_t count = std::min(type_.values - skipped, std::ssize(values));
      if (count == type_.values) {
        type_.decode(block, values.data());
      } else {
        std::array<float, kLarge> whole{};
        type_.decode(block, whole.data());
        std::copy_n(&whole[skipped], count, values.begin());
      }
      values = values.subspan(count);
    }
  }

  std::string identity() const override { return formatted("{}@{} {}", file_->identity(), offset_, type_.name); }

 private:
  const BlockType& type_;
  std::shared_ptr<const File> file_;
  int64_t offset_;
};

}  // namespace

const BlockType* find_block_type(std::string_view name) {
  const auto* found = std::ranges::find(kBlockTypes, name, &BlockType::name);
  return found != kBlockTypes.end() ? found : nullptr;
}

std::shared_ptr<const Encoding> block_encoding(const BlockType& type, std::shared_ptr<const File> file,
                                               int64_t offset) {
  return std::make_shared<const Blocks>(type, std::move(file), offset);
}

}  // namespace tandem
