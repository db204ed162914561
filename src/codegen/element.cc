#include "codegen/element.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/scalar.h"

namespace shoal::codegen {
namespace {

using enum ElementType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr Type kHalf{Type::kFloat, 16};

const FloatFormat& format_of(Val value) { return info(value.type.bits == 32 ? kF32 : kF64).format; }
Val bits_of(Val value) { return reinterpret(value, Type::kUnsigned); }
Val float_of(Val bits) { return reinterpret(bits, Type::kFloat); }

/// Drops `count` low bits, rounding to nearest even.
Val round_off(Val bits, int64_t count) {
  return (bits + ((int64_t{1} << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

/// A GPU converts every NaN into the same, but a total order tells them apart by sign.
Val keep_sign(Val converted, Val original) {
  if (!Function::current().machine().is_gpu) return converted;
  const Val bits = bits_of(converted);
  const Val sign = cast(bits_of(original) >> (original.type.bits - 1), bits.type);
  return float_of(bits | (sign << (bits.type.bits - 1)));
}

/// To f32, exactly.
Val widen(Val stored, ElementType type) {
  if (type == kF16) return keep_sign(cast(float_of(stored), kFloat32), stored);
  const Val bits = cast(stored, held_type(kU32));
  if (type == kBF16) return float_of(bits << 16);
  const auto [exponent_bits, mantissa_bits, bias, nan] = info(type).format;
  if (mantissa_bits == 0) return select(equal(bits, 255), kNan, float_of(max(bits << 23, 1 << 22)));

  const int sign_bit = 1 << (exponent_bits + mantissa_bits);
  const int one = 1 << mantissa_bits;
  const Val magnitude = bits & (sign_bit - 1);
  const Val subnormal = cast(reinterpret(magnitude, Type::kSigned), kFloat32) *
                        std::ldexp(1.0, 1 - bias - mantissa_bits);
  const Val normal = float_of((magnitude << (23 - mantissa_bits)) + ((127 - bias) << 23));
  Val value = select(magnitude < one, subnormal, normal);
  if (nan == NanEncoding::kIeee) {
    value = select(magnitude > sign_bit - one, kNan,
                   select(equal(magnitude, sign_bit - one), kInfinity, value));
  }
  if (nan == NanEncoding::kAllOnes) value = select(equal(magnitude, sign_bit - 1), kNan, value);
  if (nan == NanEncoding::kNegativeZero) value = select(equal(bits, sign_bit), kNan, value);
  return float_of(bits_of(value) | ((bits & sign_bit) << (31 - exponent_bits - mantissa_bits)));
}

/// From f32 or f64, in one rounding. It is `FloatCodec::encode` as generated code.
Val narrow(Val value, ElementType type) {
  const Type held = held_type(type);
  const Val bits = bits_of(value);
  const Val is_nan = differs(value, value);
  if (type == kF16 && value.type.bits == 32) return bits_of(keep_sign(cast(value, kHalf), value));
  if (type == kBF16 && value.type.bits == 32)
    return cast(select(is_nan, (bits >> 16) | 0x40, round_off(bits, 16)), held);

  const FloatFormat& wide = format_of(value);
  const auto [exponent_bits, mantissa_bits, bias, nan] = info(type).format;
  const Val absolute = intrinsic("fabs", {value});
  if (mantissa_bits == 0) {
    const Val rounded = reinterpret(
        (bits + (int64_t{1} << (wide.mantissa_bits - 1))) >> wide.mantissa_bits, Type::kSigned);
    const Val exponent = min(max(rounded + (bias - wide.bias), 0), 255);
    return cast(select(value > 0, select(value < std::ldexp(1.5, -bias), 0, exponent), 255), held);
  }

  // Adding a power of two whose last bit weighs as much as the least subnormal rounds to that.
  const Val rounder = value.like(std::ldexp(1.0, 1 - bias - mantissa_bits + wide.mantissa_bits));
  const Val subnormal = bits_of(absolute + rounder) - bits_of(rounder);
  const Val normal = round_off(bits_of(absolute), wide.mantissa_bits - mantissa_bits) -
                     (static_cast<int64_t>(wide.bias - bias) << mantissa_bits);
  const Val magnitude = select(absolute < std::ldexp(1.0, 1 - bias), subnormal, normal);
  const int sign_bit = 1 << (exponent_bits + mantissa_bits);
  const int one = 1 << mantissa_bits;
  const Val sign = (bits >> (value.type.bits - 1)) << (exponent_bits + mantissa_bits);
  switch (nan) {
    case NanEncoding::kIeee:
      return cast(sign | select(is_nan, sign_bit - one / 2, min(magnitude, sign_bit - one)), held);
    case NanEncoding::kNegativeZero:
      return cast(select(equal(magnitude, 0), 0, sign | min(magnitude, sign_bit)), held);
    case NanEncoding::kNone:
      return cast(select(is_nan, sign ^ sign_bit, sign | min(magnitude, sign_bit - 1)), held);
    default:
      return cast(sign | min(magnitude, sign_bit - 1), held);
  }
}

/// Truncates and saturates; NaN gives 0.
Val to_integer(Val value, ElementType type) {
  const int magnitude_bits = info(type).bits - (is_signed(type) ? 1 : 0);
  const double limit = std::ldexp(1.0, magnitude_bits);
  const Val too_large = value >= limit;
  const Val fitting =
      select(too_large | differs(value, value), 0.0, max(value, is_signed(type) ? -limit : 0.0));
  const Type wide = info(type).bits < 32 ? kI32 : held_type(type);
  return cast(select(too_large, ~uint64_t{0} >> (64 - magnitude_bits), cast(fitting, wide)),
              held_type(type));
}

Val convert_real(Val value, ElementType from, ElementType to) {
  if (from == to) return value;
  if (is_narrow_float(from)) return convert_real(widen(value, from), kF32, to);
  if (to == kPred) return differs(value, 0);
  if (is_narrow_float(to)) return narrow(is_float(from) ? value : cast(value, kFloat32), to);
  if (is_float(from) && !is_float(to)) return to_integer(value, to);
  return wrap(cast(value, held_type(to)), to);
}

}  // namespace

Type held_type(ElementType type) {
  const ElementType part = real_type(type);
  if (part == kPred) return kBool;
  const int bits = 8 * static_cast<int>(bytes_of(part));
  if (is_float(part) && bits >= 32) return {Type::kFloat, bits};
  return {is_signed(part) ? Type::kSigned : Type::kUnsigned, bits};
}

Type stored_type(ElementType type) { return held_type(type == kPred ? kU8 : type); }
ElementType compute_type(ElementType type) { return is_narrow_float(type) ? kF32 : type; }

Element constant_element(ElementType type, const std::byte* bytes) {
  const size_t size = bytes_of(real_type(type));
  const auto part = [&](const std::byte* at) {
    int64_t bits = 0;
    std::memcpy(&bits, at, size);
    return reinterpret(constant(held_type(type).with_kind(Type::kUnsigned), bits),
                       held_type(type).kind);
  };
  return {part(bytes), is_complex(type) ? part(bytes + size) : Val()};
}

Element zero_element(ElementType type) {
  constexpr std::byte kZeros[16] = {};
  return constant_element(type, kZeros);
}

Element convert(const Element& value, ElementType from, ElementType to) {
  if (from == to) return value;
  if (is_complex(from) && to == kPred) return {differs(value.real, 0) | differs(value.imag, 0)};
  Element result{convert_real(value.real, real_type(from), real_type(to))};
  if (is_complex(to)) {
    result.imag = is_complex(from) ? convert_real(value.imag, real_type(from), real_type(to))
                                   : splat(result.real.like(0), result.real.type.lanes);
  }
  return result;
}

Val wrap(Val value, ElementType type) {
  const int spare = 8 - info(type).bits;
  return is_integer(type) && spare > 0 ? (value << spare) >> spare : value;
}

Val reduce_precision(Val value, int64_t exponent_bits, int64_t mantissa_bits) {
  const FloatFormat& format = format_of(value);
  Val result = value;
  if (const int64_t dropped = format.mantissa_bits - mantissa_bits; dropped > 0) {
    result = float_of(round_off(bits_of(value), dropped) << dropped);
  }
  if (exponent_bits < format.exponent_bits) {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const Val absolute = intrinsic("fabs", {result});
    const Val limited = select(absolute >= std::ldexp(1.0, bias + 1), kInfinity,
                               select(absolute < std::ldexp(1.0, 1 - bias), 0.0, absolute));
    result = intrinsic("copysign", {limited, value});
  }
  return select(differs(value, value), value, result);
}

Element select(Val condition, const Element& a, const Element& b) {
  return {select(condition, a.real, b.real), a.imag ? select(condition, a.imag, b.imag) : Val()};
}

Element map_parts(const Element& value, const std::function<Val(Val)>& f) {
  return {f(value.real), value.imag ? f(value.imag) : Val()};
}

Element splat(const Element& value, int lanes) {
  return map_parts(value, [&](Val part) { return splat(part, lanes); });
}

Vals parts_of(const Elements& elements) {
  Vals parts;
  for (const Element& element : elements) {
    parts.push_back(element.real);
    if (element.imag) parts.push_back(element.imag);
  }
  return parts;
}

Elements from_parts(const Vals& parts, Elements like) {
  auto next = parts.begin();
  for (Element& element : like) {
    element.real = *next++;
    if (element.imag) element.imag = *next++;
  }
  return like;
}

}  // namespace shoal::codegen
