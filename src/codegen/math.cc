// The functions that dominate models are inlined, most only for f32. The rest call glibc's vector
// library, or libdevice.
#include "codegen/math.h"

#include <dlfcn.h>

#include <limits>
#include <numbers>

#include "base/fail.h"

namespace shoal::codegen {
namespace {

using hlo::Opcode;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// ln 2 in two parts, the first so short that its product with an exponent is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

/// Coefficients from the highest power down.
Val polynomial(Val x, std::initializer_list<double> coefficients) {
  Val sum;
  for (const double c : coefficients) sum = sum ? mul_add(sum, x, c) : x.like(c);
  return sum;
}

Val power_of_two(Val exponent) {
  return reinterpret(exponent.type.bits == 32 ? (exponent + 127) << 23 : (exponent + 1023) << 52,
                     Type::kFloat);
}

/// e^x = 2^exponent x (1 + rest).
struct Exponential {
  Val exponent, rest;

  explicit Exponential(Val x) {
    const bool is_f32 = x.type.bits == 32;
    // Its low bits end up holding the integer.
    const Val rounder = x.like(is_f32 ? 0x1.8p23 : 0x1.8p52);
    const Val shifted = mul_add(x, std::numbers::log2e, rounder);
    const Val n = shifted - rounder;
    const Val r = mul_add(n, -kLn2Low, mul_add(n, -kLn2High, x));
    exponent = reinterpret(shifted, Type::kSigned) - reinterpret(rounder, Type::kSigned);
    // Taylor's series; for |r| <= ln 2 / 2 the next term is under 2^-27, or 2^-57.
    const Val series =
        is_f32 ? polynomial(r, {1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5})
               : polynomial(r, {1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800,
                                1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120,
                                1.0 / 24, 1.0 / 6, 0.5});
    rest = mul_add(series, r * r, r);
  }
};

Val exp_f32(Val x) {
  // A result that underflows takes a microcode assist on some processors, and masked attention
  // scores all do: so those become 0 without being computed.
  const Val vanishes = x < -104.0;
  const Exponential e(select(vanishes, 0.0, min(89.0, x)));
  const Val half = e.exponent >> 1;  // Two factors reach the subnormals and infinity.
  return select(vanishes, 0.0, (e.rest + 1) * power_of_two(half) * power_of_two(e.exponent - half));
}

Val tanh_by_expm1(Val x) {
  const Exponential e(min(20.0, intrinsic("fabs", {x})) * 2);
  const Val scale = power_of_two(e.exponent);
  const Val expm1 = mul_add(scale, e.rest, scale - 1);
  return intrinsic("copysign", {expm1 / (expm1 + 2), x});
}

Val log_f32(Val x) {
  const Val is_subnormal = x < 0x1p-126;
  const Val bits = reinterpret(select(is_subnormal, x * 0x1p23, x), Type::kSigned);
  const Val exponent = (bits - 0x3f3504f3) >> 23;  // Leaves a mantissa from sqrt(1/2) to sqrt(2).
  const Val f = reinterpret(bits - (exponent << 23), Type::kFloat) - 1;
  const Val n = cast(select(is_subnormal, exponent - 23, exponent), kFloat32);
  // log(1 + f) = 2 atanh(s), and 2s = f - s f.
  const Val s = f / (f + 2);
  const Val z = s * s;
  const Val log_mantissa =
      mul_add(s, mul_add(polynomial(z, {2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3}), z, -f), f);
  const Val value = mul_add(n, kLn2High, mul_add(n, kLn2Low, log_mantissa));
  const Val special =
      select(equal(x, 0), -kInfinity, select(x < 0, std::numeric_limits<double>::quiet_NaN(), x));
  return select((x > 0) & (x < kInfinity), value, special);
}

/// Calls libmvec's form of a libm function where glibc has one, else for each lane the scalar one
/// or libdevice's.
Val library(std::string_view name, Vals operands) {
  const Type type = operands[0].type;
  const int vector_bytes = Function::current().machine().vector_bytes;
  const std::string scalar = std::string(name) + (type.bits == 32 ? "f" : "");
  const bool is_gpu = Function::current().machine().is_gpu;
#if defined(__x86_64__)
  const char isa = vector_bytes == 64 ? 'e' : vector_bytes == 32 ? 'd' : 'b';
#else
  const char isa = 'n';
#endif
  int width = 8 * vector_bytes / type.bits;
  std::string symbol =
      fmt::format("_ZGV{}N{}{}_{}", isa, width, std::string(operands.size(), 'v'), scalar);
  if (is_gpu || math_library_symbol(symbol) == nullptr) {
    symbol = is_gpu ? "__nv_" + scalar : scalar;
    width = 1;
  }
  const int lanes = std::max(type.lanes, operands.back().type.lanes);
  Vals pieces;
  for (int first = 0; first < lanes; first += width) {
    Vals arguments;
    for (const Val operand : operands)
      arguments.push_back(lanes_of(splat(operand, lanes), first, width));
    pieces.push_back(lanes_of(call(symbol, arguments), 0, std::min(width, lanes - first)));
  }
  return concatenate(pieces);
}

/// C's fmod. One fused multiply-add is exact while quotients are small; libm's loop does the rest.
Val remainder(Val a, Val b) {
  const Val x = intrinsic("fabs", {a}), y = intrinsic("fabs", {b});
  const Val quotient = intrinsic("trunc", {x / y});  // It may have been rounded up by one.
  const Val rest = intrinsic("fma", {-quotient, y, x});
  const Val quick = intrinsic("copysign", {select(rest < 0, rest + y, rest), a});
  const Val fails =
      any_lane(~((quotient < (a.type.bits == 32 ? 0x1p23 : 0x1p52)) & (y < kInfinity)));
  return Function::current().loop(
      constant(kI64, int64_t{0}), cast(fails, kI64), 0, {quick},
      [&](Val, const Vals&) { return Vals{library("fmod", {a, b})}; })[0];
}

std::string_view libm_name(Opcode op) {
  switch (op) {
    case Opcode::kCosine:
      return "cos";
    case Opcode::kExp:
      return "exp";
    case Opcode::kExpm1:
      return "expm1";
    case Opcode::kLog1p:
      return "log1p";
    case Opcode::kPower:
      return "pow";
    case Opcode::kRemainder:
      return "fmod";
    case Opcode::kSine:
      return "sin";
    default:
      return hlo::op_info(op).name;
  }
}

}  // namespace

void* math_library_symbol(const std::string& name) {
  static void* const library = dlopen("libmvec.so.1", RTLD_LAZY);
  return library != nullptr ? dlsym(library, name.c_str()) : nullptr;
}

Val real_math(Opcode op, Val x, Val y) {
  if (op == Opcode::kSqrt) return intrinsic("sqrt", {x});
  if (op == Opcode::kRsqrt) return 1 / intrinsic("sqrt", {x});
  if (op == Opcode::kLogistic) return 1 / (real_math(Opcode::kExp, -x) + 1);
  // Processors with narrower vectors may lack fused multiply-adds.
  if (op == Opcode::kRemainder && Function::current().machine().vector_bytes > 16)
    return remainder(x, y);
  if (x.type.bits == 32) {
    if (op == Opcode::kExp) return exp_f32(x);
    if (op == Opcode::kLog) return log_f32(x);
  }
  if (op == Opcode::kTanh) return tanh_by_expm1(x);
  return library(libm_name(op), y ? Vals{x, y} : Vals{x});
}

Val hypot(Val x, Val y) { return library("hypot", {x, y}); }

}  // namespace shoal::codegen
