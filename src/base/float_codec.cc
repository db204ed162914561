#include "base/float_codec.h"

namespace shoal {

FloatCodec::FloatCodec(ElementType type) {
  const FloatFormat& format = info(type).format;
  const int32_t one = 1 << format.mantissa_bits;
  mantissa_bits_ = format.mantissa_bits;
  bias_ = format.bias;
  sign_ = one << format.exponent_bits;
  least_exponent_ = format.mantissa_bits > 0 ? 1 : 0;
  last_number_ = overflow_ = sign_ - 1;
  switch (format.nan) {
    case NanEncoding::kIeee:
      last_number_ = overflow_ = infinity_ = sign_ - one;
      overflow_to_nan_ = one / 2;
      break;
    case NanEncoding::kAllOnes:
      last_number_ = sign_ - 2;
      break;
    case NanEncoding::kNegativeZero:
      overflow_ = negative_nan_ = sign_;
      unsigned_zero_ = 0;
      break;
    case NanEncoding::kNone:  // A NaN becomes a zero of the other sign, as in ml_dtypes.
      overflow_to_nan_ = 2 * sign_ - 1;
  }
}

}  // namespace shoal
