#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "shoal/element_type.h"

namespace shoal {

/// Converts a float of under 32 bits. Nothing here branches, so loops over it vectorise.
class FloatCodec {
 public:
  explicit FloatCodec(ElementType type);

  /// The exact value.
  [[gnu::always_inline]] double decode(int32_t bits) const {
    const int32_t magnitude = bits & (sign_ - 1);
    const int32_t exponent = std::max(magnitude >> mantissa_bits_, least_exponent_);
    double value = (magnitude - (exponent - 1) * (1 << mantissa_bits_)) *
                   power_of_two(exponent - bias_ - mantissa_bits_);
    value = magnitude == infinity_ ? HUGE_VAL : value;
    value = magnitude > last_number_ ? kNan : value;
    value = bits == negative_nan_ ? kNan : value;
    return (bits & sign_) != 0 ? -value : value;
  }

  /// For a format with a mantissa. Rounds to nearest even. Overflow gives infinity, else NaN, else
  /// the largest value.
  [[gnu::always_inline]] int32_t encode(double value) const {
    // Magnitudes count up through the subnormals and binades, so a carry out of rounding is right.
    const int64_t absolute = std::min(bits_of(std::abs(value)), bits_of(0x1p200));
    const int32_t exponent = std::max(static_cast<int32_t>(absolute >> 52) - 1023, 1 - bias_);
    const double steps = std::bit_cast<double>(absolute) * power_of_two(mantissa_bits_ - exponent);
    const int32_t code =
        static_cast<int32_t>(bits_of(steps + 0x1p52)) + ((exponent + bias_ - 1) << mantissa_bits_);
    const int32_t magnitude = code < overflow_ ? code : overflow_;
    const int32_t sign = static_cast<int32_t>(bits_of(value) >> 63) & sign_;
    const int32_t bits = magnitude == unsigned_zero_ ? 0 : sign | magnitude;
    return std::isnan(value) ? bits ^ overflow_to_nan_ : bits;
  }

  /// For e8m0, which holds powers of two alone. Ties round up, as in XLA and ml_dtypes.
  [[gnu::always_inline]] int32_t encode_exponent(double value) const {
    const auto exponent =
        static_cast<int32_t>((std::bit_cast<uint64_t>(value) + (1ULL << 51)) >> 52);
    const int32_t code = std::max(exponent - 1023 + bias_, 0);
    return value > 0 && code < overflow_ ? code : overflow_;
  }

 private:
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  [[gnu::always_inline]] static int64_t bits_of(double value) {
    return std::bit_cast<int64_t>(value);
  }
  [[gnu::always_inline]] static double power_of_two(int64_t exponent) {
    return std::bit_cast<double>((1023 + exponent) << 52);
  }

  int32_t mantissa_bits_, bias_, sign_;
  int32_t least_exponent_;  ///< Which subnormals share.
  int32_t last_number_, overflow_;
  int32_t overflow_to_nan_ = 0;
  // Codes that only some formats have; -1 matches nothing.
  int32_t infinity_ = -1, negative_nan_ = -1, unsigned_zero_ = -1;
};

}  // namespace shoal
