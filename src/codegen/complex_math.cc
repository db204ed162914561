#include <limits>

#include "base/fail.h"
#include "codegen/math.h"

namespace shoal::codegen {
namespace {

using enum hlo::Opcode;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Val abs(Val x) { return intrinsic("fabs", {x}); }
Val with_sign(Val magnitude, Val sign) { return intrinsic("copysign", {magnitude, sign}); }
Val is_nan(Val x) { return differs(x, x); }
Val is_infinite(Val x) { return equal(abs(x), kInfinity); }
Val is_zero(const Element& z) { return equal(z.real, 0) & equal(z.imag, 0); }
Val sin(Val x) { return real_math(kSine, x); }
Val cos(Val x) { return real_math(kCosine, x); }

Element number(const Element& like, double real) {
  return {like.real.like(real), like.real.like(0)};
}
Element times_i(const Element& z) { return {-z.imag, z.real}; }
Element over_i(const Element& z) { return {z.imag, -z.real}; }
Element add(const Element& a, const Element& b) { return {a.real + b.real, a.imag + b.imag}; }

Element multiply(const Element& a, const Element& b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

/// Mends a `quotient` that zeros or infinities have made NaN.
Element special_quotient(const Element& a, const Element& b, const Element& quotient) {
  const auto is_finite = [](const Element& z) {
    return (abs(z.real) < kInfinity) & (abs(z.imag) < kInfinity);
  };
  const auto has_infinity = [](const Element& z) {
    return is_infinite(z.real) | is_infinite(z.imag);
  };
  const auto direction = [](const Element& z) {
    return map_parts(z, [](Val x) { return with_sign(select(is_infinite(x), x.like(1), 0), x); });
  };
  const auto scaled = [](const Element& z, Val by) {
    return map_parts(z, [&](Val x) { return x * by; });
  };
  const auto conjugate = [](const Element& z) { return Element{z.real, -z.imag}; };
  const Val infinity = a.real.like(kInfinity);
  Element special = select(has_infinity(b) & is_finite(a),
                           scaled(multiply(a, conjugate(direction(b))), a.real.like(0)), quotient);
  special = select(has_infinity(a) & is_finite(b),
                   scaled(multiply(direction(a), conjugate(b)), infinity), special);
  return select(is_zero(b), scaled(a, with_sign(infinity, b.real)), special);
}

/// Smith's method, with C's rules where it gives NaN for zeros and infinities.
Element divide(const Element& a, const Element& b) {
  const Val is_tall = abs(b.real) < abs(b.imag);
  const Element top = select(is_tall, over_i(a), a);
  const Element bottom = select(is_tall, over_i(b), b);
  const Val ratio = bottom.imag / bottom.real;
  const Val scale = bottom.real + bottom.imag * ratio;
  const Element quotient{(top.real + top.imag * ratio) / scale,
                         (top.imag - top.real * ratio) / scale};

  const Val is_lost = is_nan(quotient.real) & is_nan(quotient.imag);
  const auto mended = [&] {
    return parts_of({select(is_lost, special_quotient(a, b, quotient), quotient)});
  };
  const Vals parts = Function::current().rarely(any_lane(is_lost), mended, parts_of({quotient}));
  return {parts[0], parts[1]};
}

Element polar(Val radius, Val angle) {
  return {radius * cos(angle), select(equal(angle, 0), angle, radius * sin(angle))};
}

Element exp(const Element& z) {
  // In halves, since the product may be finite where e^x is not.
  const Val half = real_math(kExp, z.real * 0.5);
  const Element turned = polar(half, z.imag);
  return {turned.real * half, select(equal(z.imag, 0), z.imag, turned.imag * half)};
}

Element expm1(const Element& z) {
  const Val sine = sin(z.imag * 0.5);
  return {real_math(kExpm1, z.real) * cos(z.imag) - sine * sine * 2, exp(z).imag};
}

Element log(const Element& z) {
  return {real_math(kLog, hypot(z.real, z.imag)), real_math(kAtan2, z.imag, z.real)};
}

Element log1p(const Element& z) {
  const Element plain = log({z.real + 1, z.imag});
  const Val near = real_math(kLog1p, z.real * (z.real + 2) + z.imag * z.imag) * 0.5;
  return {select((abs(z.real) < 0.5) & (abs(z.imag) < 0.5), near, plain.real), plain.imag};
}

Element sqrt(const Element& z) {
  const Val large = real_math(kSqrt, hypot(z.real * 0.5, z.imag * 0.5) + abs(z.real) * 0.5);
  const Val small = select(equal(large, 0), 0.0, abs(z.imag) / (large * 2));
  const Val is_left = z.real < 0;
  const Element root{select(is_left, small, large),
                     with_sign(select(is_left, large, small), z.imag)};
  return select(is_infinite(z.imag), {abs(z.imag), z.imag}, root);
}

Element cos(const Element& z) {
  return {cos(z.real) * real_math(kCosh, z.imag), -sin(z.real) * real_math(kSinh, z.imag)};
}

Element sin(const Element& z) {
  return {sin(z.real) * real_math(kCosh, z.imag), cos(z.real) * real_math(kSinh, z.imag)};
}

Element tanh(const Element& z) {
  const Val x = max(-40.0, min(40.0, z.real));  // Beyond, the result is +-1 to the last bit.
  const Val sinh = real_math(kSinh, x);
  const Val cosine = cos(z.imag);
  const Val scale = sinh * sinh + cosine * cosine;
  return {sinh * real_math(kCosh, x) / scale,
          select(abs(z.real) > 40, 0.0, sin(z.imag) * cosine / scale)};
}

Element power(const Element& a, const Element& b) {
  const Val radius = hypot(a.real, a.imag);
  const Val angle = real_math(kAtan2, a.imag, a.real);
  const Element value = polar(real_math(kPower, radius, b.real) * real_math(kExp, -b.imag * angle),
                              b.real * angle + b.imag * real_math(kLog, radius));
  const Val is_one = is_zero(b) | (equal(a.real, 1) & equal(a.imag, 0));
  return select(is_one, number(a, 1),
                select(is_zero(a) & (b.real > 0) & equal(b.imag, 0), number(a, 0), value));
}

}  // namespace

Element complex_math(hlo::Opcode op, const Element& a, const Element& b) {
  switch (op) {
    case kAbs:
      return {hypot(a.real, a.imag)};
    case kAdd:
      return add(a, b);
    case kAtan2:
      return over_i(log(divide(add(b, times_i(a)), sqrt(add(multiply(a, a), multiply(b, b))))));
    case kCosine:
      return cos(a);
    case kDivide:
      return divide(a, b);
    case kExp:
      return exp(a);
    case kExpm1:
      return expm1(a);
    case kImag:
      return {a.imag};
    case kLog:
      return log(a);
    case kLog1p:
      return log1p(a);
    case kLogistic:
      return divide(number(a, 1), add(exp({-a.real, -a.imag}), number(a, 1)));
    case kMultiply:
      return multiply(a, b);
    case kNegate:
      return {-a.real, -a.imag};
    case kPower:
      return power(a, b);
    case kReal:
      return {a.real};
    case kRsqrt:
      return divide(number(a, 1), sqrt(a));
    case kSign: {
      const Val radius = hypot(a.real, a.imag);
      return select(is_zero(a), number(a, 0), {a.real / radius, a.imag / radius});
    }
    case kSine:
      return sin(a);
    case kSqrt:
      return sqrt(a);
    case kSubtract:
      return {a.real - b.real, a.imag - b.imag};
    case kTan:
      return over_i(tanh(times_i(a)));
    case kTanh:
      return tanh(a);
    default:
      internal_error("{} has no complex form", hlo::op_info(op).name);
  }
}

}  // namespace shoal::codegen
