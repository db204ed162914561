#include "codegen/elementwise.h"

#include <limits>

#include "codegen/math.h"

namespace shoal::codegen {
namespace {

using hlo::Opcode;
using enum hlo::Opcode;

Val as_unsigned(Val x) { return reinterpret(x, Type::kUnsigned); }
Val as_signed(Val x) { return reinterpret(x, Type::kSigned); }

/// The bits of an integer, without the sign extension of one under 8 bits.
Val own_bits(Val x, int bits) {
  return bits < 8 ? as_unsigned(x) & ((1 << bits) - 1) : as_unsigned(x);
}

/// No processor divides vectors of integers, but floats of twice the width do so exactly.
Val quotient(Val a, Val b) {
  if (a.type.bits > 32 || std::max(a.type.lanes, b.type.lanes) == 1 || is_constant(b) ||
      Function::current().machine().is_gpu)
    return a / b;
  const Type real = a.type.bits == 32 ? kFloat64 : kFloat32;
  return cast(cast(cast(a, real) / cast(b, real), a.type.bits == 32 ? a.type : kI32), a.type);
}

Val divide_integers(Opcode op, Val a, Val b) {
  const Val by_zero = equal(b, 0);
  Val unsafe = by_zero;
  if (a.type.kind == Type::kSigned)
    unsafe = unsafe | (equal(b, -1) & equal(a, uint64_t{1} << (a.type.bits - 1)));
  const Val divisor = select(unsafe, 1, b);
  const Val whole = quotient(a, divisor);
  return op == kDivide ? select(by_zero, -1, whole) : select(by_zero, a, a - whole * divisor);
}

Val shift(Opcode op, Val a, Val b, int bits) {
  const Val count = own_bits(b, bits);
  if (op == kShiftRightArithmetic) {
    const int spare = a.type.bits - bits;
    return (as_signed(a) << spare) >> (min(count, bits - 1) + spare);
  }
  const Val shifted = op == kShiftLeft ? a << count : own_bits(a, bits) >> count;
  return select(count < bits, shifted, 0);
}

Val integer_power(Val base, Val exponent) {
  const int lanes = std::max(base.type.lanes, exponent.type.lanes);
  const Vals start{splat(base.like(1), lanes), splat(base, lanes),
                   splat(as_unsigned(exponent), lanes)};
  const Val power = Function::current().loop(
      constant(kI64, int64_t{0}), constant(kI64, int64_t{base.type.bits}), base.type.bits, start,
      [](Val, const Vals& v) {
        return Vals{select(differs(v[2] & 1, 0), v[0] * v[1], v[0]), v[1] * v[1], v[2] >> 1};
      })[0];
  return select(exponent < 0, select(equal(base, 1) | equal(base, -1), power, 0), power);
}

Val integer_op(Opcode op, ElementType type, Val a, Val b) {
  const int bits = info(type).bits;
  const bool is_pred = type == ElementType::kPred;
  switch (op) {
    case kAbs:
      return select(a < 0, -a, a);
    case kAdd:
      return is_pred ? a | b : a + b;
    case kAnd:
      return a & b;
    case kCountLeadingZeros:
      return count_leading_zeros(own_bits(a, bits)) - (a.type.bits - bits);
    case kDivide:
    case kRemainder:
      return divide_integers(op, a, b);
    case kMaximum:
      return is_pred ? a | b : max(a, b);
    case kMinimum:
      return is_pred ? a & b : min(a, b);
    case kMulhi: {
      const Type wide{a.type.kind, 2 * a.type.bits};
      return cast((cast(a, wide) * cast(b, wide)) >> bits, a.type);
    }
    case kMultiply:
      return is_pred ? a & b : a * b;
    case kNegate:
      return -a;
    case kNot:
      return ~a;
    case kOr:
      return a | b;
    case kPopcnt:
      return intrinsic("ctpop", {own_bits(a, bits)});
    case kPower:
      return integer_power(a, b);
    case kSign:
      return select(a < 0, -1, min(a, 1));
    case kSubtract:
      return a - b;
    case kXor:
      return a ^ b;
    default:
      return shift(op, a, b, bits);
  }
}

Val float_op(Opcode op, Val a, Val b) {
  switch (op) {
    case kAbs:
      return intrinsic("fabs", {a});
    case kAdd:
      return a + b;
    case kCeil:
      return intrinsic("ceil", {a});
    case kDivide:
      return a / b;
    case kFloor:
      return intrinsic("floor", {a});
    case kImag:
      return a.like(0);
    case kMaximum:
      return select(differs(a, a), a, max(a, b));
    case kMinimum:
      return select(differs(a, a), a, min(a, b));
    case kMultiply:
      return a * b;
    case kNegate:
      return -a;
    case kReal:
      return a;
    case kRoundNearestAfz:
      return intrinsic("round", {a});
    case kRoundNearestEven:
      return intrinsic("roundeven", {a});
    case kSign:
      return select(a > 0, 1.0, select(a < 0, -1.0, a));
    case kSubtract:
      return a - b;
    default:
      return real_math(op, a, b);
  }
}

/// An integer that orders floats from -NaN to NaN, with -0 under 0.
Val total_order(Val x) {
  const Val bits = as_signed(x);
  return bits ^ as_signed(as_unsigned(bits >> (x.type.bits - 1)) >> 1);
}

Val compare(std::string_view direction, const Element& a, const Element& b) {
  if (direction == "NE") return ~compare("EQ", a, b);
  if (direction[0] == 'G') return compare(direction == "GT" ? "LT" : "LE", b, a);
  if (a.imag) {  // By the real parts, then by the imaginary ones.
    const Val second = equal(a.real, b.real) & compare(direction, {a.imag}, {b.imag});
    return direction == "EQ" ? second : (a.real < b.real) | second;
  }
  return direction == "EQ"   ? equal(a.real, b.real)
         : direction == "LT" ? a.real < b.real
                             : a.real <= b.real;
}

Element arithmetic(Opcode op, ElementType type, const Element& a, const Element& b) {
  if (is_complex(type) && (op == kMaximum || op == kMinimum)) {
    const Val is_nan = differs(a.real, a.real) | differs(a.imag, a.imag);
    return select(is_nan | compare(op == kMaximum ? "GE" : "LE", a, b), a, b);
  }
  if (is_complex(type)) return complex_math(op, a, b);
  if (is_float(type)) return {float_op(op, a.real, b.real)};
  return {wrap(reinterpret(integer_op(op, type, a.real, b.real), held_type(type).kind), type)};
}

/// A maximum or minimum that also puts -0 under 0, which reductions do not pay for.
Element extreme(Opcode op, ElementType type, const Element& a, const Element& b) {
  if (!is_float(type)) return apply_binary(op, type, a, b);
  const ElementType wide = compute_type(type);
  const Val x = convert(a, type, wide).real;
  const Val y = convert(b, type, wide).real;
  const Val tie = op == kMaximum ? as_signed(x) & as_signed(y) : as_signed(x) | as_signed(y);
  return convert({select(equal(x, y), reinterpret(tie, Type::kFloat), float_op(op, x, y))}, wide,
                 type);
}

}  // namespace

Element apply_binary(Opcode op, ElementType type, const Element& a, const Element& b) {
  const ElementType wide = compute_type(type);
  return convert(arithmetic(op, wide, convert(a, type, wide), b.real ? convert(b, type, wide) : b),
                 wide, type);
}

Element multiply_add(ElementType type, const Element& a, const Element& b, const Element& c) {
  if (is_float(type)) return {mul_add(a.real, b.real, c.real)};
  if (!is_complex(type)) return arithmetic(kAdd, type, arithmetic(kMultiply, type, a, b), c);
  return {mul_add(-a.imag, b.imag, mul_add(a.real, b.real, c.real)),
          mul_add(a.imag, b.real, mul_add(a.real, b.imag, c.imag))};
}

Element apply_elementwise(const hlo::Instruction& op, const Elements& operands) {
  const ElementType type = op.operands.back()->shape.type;
  const ElementType wide = compute_type(type);
  const Element& a = operands[0];
  const auto widened = [&](int i) { return convert(operands[i], type, wide); };
  switch (op.opcode) {
    case kBitcastConvert: {
      if (type == op.shape.type) return a;
      const Val bits = is_integer(type) ? own_bits(a.real, info(type).bits) : a.real;
      return {wrap(reinterpret(bits, held_type(op.shape.type).kind), op.shape.type)};
    }
    case kClamp:
      return extreme(kMinimum, type, operands[2], extreme(kMaximum, type, a, operands[1]));
    case kCompare: {
      const std::string& direction = op.get(hlo::attr::kDirection).text;
      if (!is_float(type) || op.get(hlo::attr::kComparisonType) != "TOTALORDER") {
        return {compare(direction, widened(0), widened(1))};
      }
      return {compare(direction, {total_order(widened(0).real)}, {total_order(widened(1).real)})};
    }
    case kComplex: {
      const int lanes = std::max(a.real.type.lanes, operands[1].real.type.lanes);
      return splat({a.real, operands[1].real}, lanes);
    }
    case kConvert:
      return convert(a, type, op.shape.type);
    case kCopy:
      return a;
    case kIsFinite:
      return {intrinsic("fabs", {widened(0).real}) < std::numeric_limits<double>::infinity()};
    case kMaximum:
    case kMinimum:
      return extreme(op.opcode, type, a, operands[1]);
    case kReducePrecision: {
      // A narrow type's own subnormals stay unless the exponent shrinks.
      const int64_t exponent_bits = op.get(hlo::attr::kExponentBits);
      const bool keeps_range = exponent_bits >= info(type).format.exponent_bits;
      return convert({reduce_precision(widened(0).real, keeps_range ? 64 : exponent_bits,
                                       op.get(hlo::attr::kMantissaBits))},
                     wide, type);
    }
    case kSelect:
      return select(a.real, operands[1], operands[2]);
    default:
      return apply_binary(op.opcode, type, a, operands.size() > 1 ? operands[1] : Element());
  }
}

Elements apply_computation(const hlo::Computation& computation, const Elements& arguments) {
  Elements values;
  const auto gather = [&](const std::vector<hlo::Instruction*>& instructions) {
    Elements picked;
    for (const hlo::Instruction* instruction : instructions)
      picked.push_back(values[instruction->position]);
    return picked;
  };
  for (const hlo::Instruction* op : computation.instructions) {
    if (op->is(kParameter)) {
      values.push_back(arguments[op->get(hlo::attr::kIndex)]);
    } else if (op->is(kConstant)) {
      values.push_back(constant_element(op->shape.type, op->literal->data()));
    } else {
      values.push_back(op->is(kTuple) ? Element() : apply_elementwise(*op, gather(op->operands)));
    }
  }
  return gather(computation.results());
}

}  // namespace shoal::codegen
