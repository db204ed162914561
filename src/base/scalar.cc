#include "base/scalar.h"

#include <bit>
#include <cstring>

#include "base/float_codec.h"

namespace shoal {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Each size by itself, because a memcpy of unknown size is a call and stalls the next load.
void copy_element(ElementType type, const void* from, void* to) {
  const size_t size = bytes_of(type);
  if (size == 1) std::memcpy(to, from, 1);
  if (size == 2) std::memcpy(to, from, 2);
  if (size == 4) std::memcpy(to, from, 4);
  if (size == 8) std::memcpy(to, from, 8);
}

uint64_t load_bits(ElementType type, const void* element) {
  uint64_t bits = 0;
  copy_element(type, element, &bits);
  return bits;
}

int64_t wrap(ElementType type, uint64_t bits) {
  const int spare = 64 - info(type).bits;
  return is_signed(type) ? static_cast<int64_t>(bits << spare) >> spare
                         : static_cast<int64_t>(bits << spare >> spare);
}

}  // namespace

int64_t load_integer(ElementType type, const void* element) {
  return wrap(type, load_bits(type, element));
}

void store_integer(ElementType type, void* element, int64_t value) {
  value = wrap(type, value);
  copy_element(type, &value, element);
}

double load_real(ElementType type, const void* element) {
  const uint64_t bits = load_bits(type, element);
  if (type == ElementType::kF64) return std::bit_cast<double>(bits);
  if (type == ElementType::kF32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (is_float(type)) return FloatCodec(type).decode(static_cast<int32_t>(bits));
  return is_signed(type) ? static_cast<double>(wrap(type, bits)) : static_cast<double>(bits);
}

void store_float(ElementType type, void* element, double value) {
  uint64_t bits = std::bit_cast<uint64_t>(value);
  if (type == ElementType::kF32) bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  if (is_narrow_float(type)) {
    const FloatCodec codec(type);
    bits = info(type).format.mantissa_bits > 0 ? codec.encode(value) : codec.encode_exponent(value);
  }
  copy_element(type, &bits, element);
}

}  // namespace shoal
