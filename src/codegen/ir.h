// A thin typed layer over LLVM's IR builder. Scalars and vectors mix freely, and C++ numbers take
// the type of the value beside them. It keeps LLVM's headers out of the rest of the code generator.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace llvm {
class Module;
class Value;
}  // namespace llvm

namespace shoal::codegen {

class Function;

struct Type {
  enum Kind : uint8_t { kSigned, kUnsigned, kFloat, kPointer };
  Kind kind = kSigned;
  int bits = 64;
  int lanes = 1;

  Type with_lanes(int count) const { return {kind, bits, count}; }
  Type with_kind(Kind other) const { return {other, bits, lanes}; }
  bool operator==(const Type&) const = default;
};

inline constexpr Type kBool{Type::kUnsigned, 1};
inline constexpr Type kI32{Type::kSigned, 32};
inline constexpr Type kI64{Type::kSigned, 64};
inline constexpr Type kFloat32{Type::kFloat, 32};
inline constexpr Type kFloat64{Type::kFloat, 64};

/// A value of the function that is being written.
struct Val {
  llvm::Value* value = nullptr;
  Type type;

  explicit operator bool() const { return value != nullptr; }
  /// A scalar constant of this value's type.
  template <typename Number>
  Val like(Number number) const;
};
using Vals = std::vector<Val>;

Val constant(Type type, int64_t value);
Val constant(Type type, double value);
/// 0, 1, ..., `type.lanes` - 1, each times `step`.
Val ramp(Type type, int64_t step = 1);

template <typename Number>
Val Val::like(Number number) const {
  using Wide = std::conditional_t<std::floating_point<Number>, double, int64_t>;
  return constant(type.with_lanes(1), static_cast<Wide>(number));
}

/// A Val, or a number that becomes one.
struct Operand {
  Val val;
  double real = 0;
  int64_t integer = 0;
  bool is_real = false;

  Operand(Val value) : val(value) {}
  Operand(double value) : real(value), is_real(true) {}
  Operand(std::integral auto value) : integer(static_cast<int64_t>(value)) {}
};

// Signedness comes from the left operand. Float comparisons are false on NaN, but for !=.
Val operator+(Operand a, Operand b);
Val operator-(Operand a, Operand b);
Val operator*(Operand a, Operand b);
Val operator/(Operand a, Operand b);
Val operator%(Operand a, Operand b);
Val operator&(Operand a, Operand b);
Val operator|(Operand a, Operand b);
Val operator^(Operand a, Operand b);
Val operator<<(Operand a, Operand b);
Val operator>>(Operand a, Operand b);
Val operator<(Operand a, Operand b);
Val operator<=(Operand a, Operand b);
Val operator>(Operand a, Operand b);
Val operator>=(Operand a, Operand b);
Val equal(Operand a, Operand b);
Val differs(Operand a, Operand b);
Val operator-(Val a);
Val operator~(Val a);
Val select(Val condition, Operand a, Operand b);
/// With a NaN, these give `b`.
Val min(Operand a, Operand b);
Val max(Operand a, Operand b);
/// a x b + c, fused where the machine can.
Val mul_add(Operand a, Operand b, Operand c);
/// An LLVM intrinsic such as `sqrt` or `ctpop` whose operands and result share a type.
Val intrinsic(std::string_view name, Vals operands);
Val count_leading_zeros(Val a);
Val any_lane(Val condition);
bool is_constant(Val a);
/// A C function, such as one of libm's, whose operands and result share a type.
Val call(const std::string& symbol, const Vals& operands);

/// Converts the value; the lanes of `type` do not count. A float must fit the integer.
Val cast(Val a, Type type);
/// Keeps the bits.
Val reinterpret(Val a, Type::Kind kind);
Val splat(Val a, int lanes);
/// Lane i of the result is lane `lanes[i]` of `a` followed by `b`.
Val pick_lanes(Val a, Val b, const std::vector<int>& lanes);
Val pick_lanes(Val a, const std::vector<int>& lanes);
Val lane_of(Val a, int lane);
/// Lanes `first` to `first + count`.
Val lanes_of(Val a, int first, int count);
Val concatenate(Vals parts);

/// Offsets are in elements of `type`. A vector of offsets gathers or scatters. Masked-off lanes are
/// not touched, and read as any value: a single one as the element at `base`.
/// `multiple` is a number that the offset is known to be a multiple of.
Val load(Type type, Val base, Val offset, Val mask = {}, int64_t multiple = 1);
void store(Val value, Val base, Val offset, int64_t multiple = 1);
Val bytes_past(Val base, int64_t bytes);
/// The two may overlap.
void copy_bytes(Val from, Val to, int64_t bytes);
/// All of the work of a function that has been written into the same module.
void call_kernel(const std::string& name, Val buffers);
/// Calls a function that does nothing, so that no vector stays in a register past this point.
void vacate_registers();
/// `op` is one of LLVM's atomicrmw operations, such as `fadd` or `umax`.
void update_atomically(std::string_view op, Val value, Val base, Val offset);
/// Into the second-level cache. The address need not be valid.
void prefetch(Val base, Val offset_bytes);

/// The machine that code is written for.
struct Machine {
  int vector_bytes = 16;
  int vector_registers = 16;
  bool is_gpu = false;  ///< There, each buffer is aligned to a vector.
};

// On a GPU.
inline constexpr int kWarpThreads = 32;
Val thread_index();
Val block_index();
/// The value of the thread whose number differs from this one's by the bits of `mask`.
Val from_other_thread(Val value, int mask);
void wait_for_block();

/// Writes `void name(void* const* buffers, int64_t first, int64_t second)`, or on a GPU a kernel
/// with a parameter for each buffer. While it lives, the functions above write into it.
class Function {
 public:
  Function(llvm::Module& module, const std::string& name, const Machine& machine,
           int64_t buffer_count);
  Function(const Function&) = delete;
  /// Drops the function from its module unless it was finished.
  ~Function();

  static Function& current();
  void finish();

  const Machine& machine() const;
  Val buffer(int64_t index);
  Val first() const;
  Val second() const;
  /// Memory on the stack, or on a GPU memory that the block shares.
  Val scratch(int64_t bytes);

  /// The number of loops around the code that is being written.
  int level() const;
  /// About how often that code runs.
  double trips() const;
  /// About how many instructions a call executes, for choosing between loop nests.
  double cost() const;

  /// for (i = begin; i < end; ++i) carried = body(i, carried). `trips` is an estimate.
  Vals loop(Val begin, Val end, double trips, Vals carried,
            const std::function<Vals(Val, const Vals&)>& body);
  /// while (condition(carried)[0]) carried = body(carried). Nothing is hoisted out of it.
  Vals loop_while(Vals carried, const std::function<Vals(const Vals&)>& condition,
                  const std::function<Vals(const Vals&)>& body);
  /// Counts as a loop.
  void when(Val condition, const std::function<void()>& body);
  /// A choice of which one side, `instead`, is computed only when it is taken. It must not branch.
  Vals rarely(Val condition, const std::function<Vals()>& instead, Vals usual);
  /// Writes ahead of the loops that are open beyond `level`.
  void at_level(int level, const std::function<void()>& body);
  /// Differs for each loop body.
  int scope_id(int level) const;

  struct State;
  State& state() { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

}  // namespace shoal::codegen
