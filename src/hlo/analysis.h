// Questions about instructions that several layers ask. They assume an imported module.
#pragma once

#include <optional>

#include "hlo/module.h"

namespace shoal::hlo {

/// Values of `kind`.
namespace kind {
inline constexpr std::string_view kLoop = "loop";  ///< A fusion that is one generated kernel.
/// A fusion of one library call or collective with the updates that it writes in place.
inline constexpr std::string_view kSlice = "slice";
/// A fusion of an all-reduce or reduce-scatter with a loop fusion that follows it piece by piece.
inline constexpr std::string_view kEpilogue = "epilogue";
inline constexpr std::string_view kView = "view";  ///< A slice that is only an address.
/// A send or recv that ends in another computation, and so works on a copy of its own.
inline constexpr std::string_view kStaged = "staged";
}  // namespace kind

/// A custom call that saves its operands as further results of the program.
inline constexpr std::string_view kKeepTarget = "shoal.keep";

inline Attribute kind_attribute(std::string_view kind) { return attr::kKind({std::string(kind)}); }

/// By position. A user appears once for each of its operands.
std::vector<std::vector<Instruction*>> users_of(const Computation& computation);

/// Whether it must run, and keep its order among its like, even if nothing reads it.
bool has_side_effect(const Instruction& instruction);
/// Whether it, or anything that it calls, talks to other ranks.
bool communicates(const Instruction& instruction);

/// The first array, or the only one, of a result.
const Shape& first_array(const Shape& shape);

/// The scalar constant that fills the array, or null.
const Instruction* uniform_constant(const Instruction& instruction);
/// The same, if it is an integer that int64_t holds; larger ones come back as its maximum.
std::optional<int64_t> integer_constant(const Instruction& instruction);
/// Never true of complex numbers.
bool is_filled_with(const Instruction& array, double value);

/// The op that a reducer applies to its two parameters, if that is all it does and the order of
/// the elements is free: add, multiply, minimum, maximum, and, or, xor.
std::optional<Opcode> simple_reducer(const Computation& reducer);

/// Whether a reduction of one array may be done in parts that each take in its initial value.
bool has_harmless_start(const Instruction& reduction);

/// Whether a block of `sizes` within `dims` is one run of memory, wherever it starts.
bool is_contiguous(const Dims& dims, const Dims& sizes);
bool is_contiguous_slice(const Instruction& instruction);
/// Looks through reshapes.
const Instruction& unreshaped(const Instruction& instruction);
/// Looks through reshapes and slices.
const Instruction& unsliced(const Instruction& instruction);

/// Whether a fusion works element by element, so that any flat range of it can run alone.
bool is_flat_map(const Computation& fusion);

/// A reduce-window in which each element takes in all before it, or all after it.
struct Scan {
  int64_t dimension;
  bool reversed;
};
std::optional<Scan> as_scan(const Instruction& instruction);

double multiplications(const Instruction& convolution);
/// Whether a convolution has no groups, and enough features to fill a vector with.
bool has_matrix_features(const Instruction& convolution);
/// A dot, or a convolution whose last two dimensions can be tiled like a dot's.
bool is_matrix_product(const Instruction& instruction);

/// Whether a transpose is large and changes which dimension is minor, so that it needs tiles.
bool is_tiled_transpose(const Instruction& instruction);

/// Result `result` is written over operand `operand`.
struct InPlace {
  int64_t result, operand;
};
/// The pairs that must share a buffer. A loop's changing state is among them.
std::vector<InPlace> in_place_pairs(const Instruction& instruction);

}  // namespace shoal::hlo
