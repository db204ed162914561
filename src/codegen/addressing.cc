#include "codegen/addressing.h"

#include <bit>
#include <set>

namespace shoal::codegen {
namespace {

using hlo::Atom;
using hlo::Term;

Val index_constant(int64_t value) { return constant(kI64, value); }

/// Vectors of i32 are half the work, and wrap to the right result wherever that fits.
Type type_for(const hlo::Facts& facts) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  return facts.lanes > 1 && facts.low > -kLimit && facts.high < kLimit ? kI32 : kI64;
}

int part_count(const Memory& memory) { return is_complex(memory.type) ? 2 : 1; }

/// The largest number that it is sure to be a multiple of; 0 for 0.
int64_t multiple_of(Expr expr) {
  int64_t multiple = expr->constant;
  for (const Term& term : expr->terms) multiple = std::gcd(multiple, term.factor);
  return multiple;
}

/// No processor gathers narrow elements, and LLVM takes minutes to unroll a gather of hundreds.
Val load_lanes(Type type, Val base, Val offsets, Val mask) {
  constexpr int kMostUnrolled = 16;
  if (type.bits >= 32 || type.lanes <= kMostUnrolled) return load(type, base, offsets, mask);
  Function& function = Function::current();
  const Val places = function.scratch(int64_t{type.lanes} * offsets.type.bits / 8);
  const Val values = function.scratch(int64_t{type.lanes} * type.bits / 8);
  const Val zero = index_constant(0);
  store(mask ? select(mask, offsets, 0) : offsets, places, zero);
  function.loop(zero, index_constant(type.lanes), type.lanes, {}, [&](Val lane, const Vals&) {
    store(load(type.with_lanes(1), base, load(offsets.type.with_lanes(1), places, lane)), values,
          lane);
    return Vals();
  });
  return load(type, values, zero);
}

Val from_stored(Val value, ElementType type) {
  return type == ElementType::kPred ? differs(value, 0) : value;
}

}  // namespace

Expr Addressing::bind(Val value, Range range) {
  const Expr expr = algebra.variable(
      {range.begin, range.end - 1, function.level(), value.type.lanes, function.trips()});
  if (!expr->terms.empty()) variables_[expr->variable()] = cast(value, type_for(*expr));
  return expr;
}

Expr Addressing::vector_from(Expr first, int lanes) {
  Expr& numbers = lane_numbers_[lanes];
  if (numbers == nullptr)
    function.at_level(0, [&] { numbers = bind(ramp(kI32.with_lanes(lanes)), {0, lanes}); });
  return algebra.add(first, numbers);
}

Val Addressing::value(Expr expr) {
  Val& known = values_[{function.scope_id(expr->level), expr}];
  if (!known) function.at_level(expr->level, [&] { known = compute(expr); });
  return known;
}

Val Addressing::atom_value(const Atom& atom) {
  if (atom.kind == Atom::Kind::kVariable) return variables_.at(&atom);
  const int64_t bias = std::min<int64_t>(hlo::floor_div(atom.dividend->low, atom.divisor), 0);
  const Expr positive = algebra.affine(atom.dividend, 1, -bias * atom.divisor);
  const Val dividend =
      cast(value(positive),
           {Type::kUnsigned, std::max(positive->high, atom.divisor) <= INT32_MAX ? 32 : 64});
  if (atom.kind == Atom::Kind::kRemainder) return cast(dividend % atom.divisor, type_for(atom));
  return cast(dividend / atom.divisor, type_for(atom)) + bias;
}

/// Adds the term that changes most often last, so that the rest is hoisted and shared.
Val Addressing::compute(Expr expr) {
  const Type type = type_for(*expr);
  if (expr->terms.empty()) return index_constant(expr->constant);
  const Term last = std::ranges::max(expr->terms, {}, [](const Term& term) {
    return std::pair(term.atom->lanes, term.atom->level);
  });
  const Expr alone = algebra.make({{last.atom, 1}}, 0);
  if (expr == alone) return cast(atom_value(*last.atom), type);
  if (expr->constant != 0 && expr->lanes == 1)
    return value(algebra.affine(expr, 1, -expr->constant)) + expr->constant;
  return cast(value(algebra.add(expr, alone, -last.factor)), type) +
         cast(value(alone), type) * last.factor;
}

Val Addressing::in_bounds(Val offsets, int64_t count) {
  const int64_t limit = offsets.type.bits == 32 ? std::min<int64_t>(count, INT32_MAX) : count;
  return reinterpret(offsets, Type::kUnsigned) < limit;
}

/// What `expr` is in one lane, if nothing else is unknown in it.
std::optional<int64_t> Addressing::in_lane(Expr expr, int lane) {
  const Atom* numbers = vector_from(algebra.constant(0), expr->lanes)->variable();
  int64_t sum = expr->constant;
  for (const auto [atom, factor] : expr->terms) {
    std::optional<int64_t> known = atom == numbers ? std::optional<int64_t>(lane) : std::nullopt;
    if (atom->lanes > 1 && atom->dividend != nullptr) {
      known = in_lane(atom->dividend, lane);
      if (!known) return std::nullopt;
      const int64_t quotient = hlo::floor_div(*known, atom->divisor);
      known = atom->kind == Atom::Kind::kQuotient ? quotient : *known - quotient * atom->divisor;
    }
    if (!known) return std::nullopt;
    sum += *known * factor;
  }
  return sum;
}

Val Addressing::load_run(const Memory& memory, Expr start, int length) {
  constexpr int64_t kPageElements = 1024;
  const Machine& machine = function.machine();
  const int64_t limit = memory.count.value_or(0) * part_count(memory);
  const auto load_at = [&](Val first, Val mask = {}) {
    return codegen::load(stored_type(memory.type).with_lanes(length), memory.base, first, mask,
                         multiple_of(start));
  };
  if (!memory.count || start->within(0, limit - length)) return load_at(value(start));

  // LLVM makes slow code of several masked vectors, unless their number is a power of two.
  const int lanes = 8 * machine.vector_bytes / stored_type(memory.type).bits;
  if (length > lanes && !std::has_single_bit<unsigned>(length)) {
    Vals vectors;
    for (int at = 0; at < length; at += lanes)
      vectors.push_back(
          load_run(memory, algebra.affine(start, 1, at), std::min(lanes, length - at)));
    return concatenate(vectors);
  }
  Val first = value(start);
  const Expr places = vector_from(start, length);
  // Before AVX-512, masks are slow, and narrow elements have none: only an array's ends use them.
  if (!machine.is_gpu && machine.vector_bytes < 64 && length <= limit) {
    const Val is_inside = in_bounds(first, limit - length + 1);
    const auto load_edge = [&] {
      const Type type = type_for(*places).with_lanes(length);
      return Vals{load_at(first, in_bounds(ramp(type) + cast(first, type.with_lanes(1)), limit))};
    };
    const Val inside = load_at(select(is_inside, first, 0));
    const Val is_edge = ~is_inside & in_bounds(first + length, limit + length);
    return function.rarely(is_edge, load_edge, {inside})[0];
  }
  const Val mask = in_bounds(value(places), limit);
  // Where nothing is mapped, even a load with no lane on takes a hundred times as long.
  if (!start->within(-kPageElements, limit + kPageElements))
    first = select(in_bounds(first + length, limit + length), first, 0);
  return load_at(first, mask);
}

/// Where the lanes lie in a fixed pattern, a few whole loads and shuffles beat a gather.
std::optional<Element> Addressing::load_pattern(const Memory& memory, Expr offset) {
  constexpr size_t kMostRuns = 5;
  const int lanes = offset->lanes;
  const int parts = part_count(memory);
  std::vector<Term> varying = offset->terms;
  std::erase_if(varying, [](const Term& term) { return term.atom->lanes == 1; });
  const Expr pattern = algebra.make(varying, 0);
  const Expr first = algebra.add(offset, pattern, -1);
  Dims places;
  for (int lane = 0; lane < lanes; ++lane) {
    const std::optional<int64_t> place = in_lane(pattern, lane);
    if (!place) return std::nullopt;
    places.push_back(*place);
  }

  const bool is_dense = places == sequence(places[0], places[0] + lanes);
  std::vector<Range> runs;
  for (const int64_t place : std::set(places.begin(), places.end())) {
    if (runs.empty() || place >= runs.back().begin + lanes) runs.push_back({place});
    runs.back().end = place + 1;
  }
  if (runs.size() > kMostRuns || 2 * std::ssize(runs) > lanes) return std::nullopt;

  Vals result(parts);
  for (const Range run : runs) {
    const int length =
        parts * static_cast<int>(
                    is_dense ? lanes : std::max<uint64_t>(std::bit_ceil<uint64_t>(run.size()), 2));
    const Val loaded = load_run(memory, algebra.affine(first, parts, run.begin * parts), length);
    for (int part = 0; part < parts; ++part) {
      std::vector<int> picked(lanes);
      std::vector<int> blended(lanes);
      for (int i = 0; i < lanes; ++i) {
        const bool is_here = places[i] >= run.begin && places[i] < run.end;
        picked[i] = is_here ? static_cast<int>(places[i] - run.begin) * parts + part : -1;
        blended[i] = is_here ? lanes + i : i;
      }
      const Val own = is_dense && parts == 1 ? loaded : pick_lanes(loaded, picked);
      result[part] = result[part] ? pick_lanes(result[part], own, blended) : own;
    }
  }
  return Element{from_stored(result[0], memory.type), parts == 2 ? result[1] : Val()};
}

Element Addressing::load(const Memory& memory, Expr offset) {
  const int lanes = offset->lanes;
  if (const auto loaded = lanes > 1 ? load_pattern(memory, offset) : std::nullopt) return *loaded;
  const int64_t parts = part_count(memory);
  const auto part = [&](int64_t which) {
    const Val at = value(algebra.affine(offset, parts, which));
    Val mask;
    if (memory.count && !offset->within(0, *memory.count - 1))
      mask = in_bounds(at, *memory.count * parts);

    return from_stored(
        load_lanes(stored_type(memory.type).with_lanes(lanes), memory.base, at, mask), memory.type);
  };
  return {part(0), parts == 2 ? part(1) : Val()};
}

void Addressing::store(const Memory& memory, Expr offset, const Element& element) {
  const int lanes = offset->lanes;
  const int64_t parts = part_count(memory);
  const Element stored = map_parts(
      element, [&](Val part) { return splat(cast(part, stored_type(memory.type)), lanes); });
  const Expr first = algebra.add(offset, vector_from(algebra.constant(0), lanes), -1);
  if (first->lanes > 1) {
    codegen::store(stored.real, memory.base, value(algebra.affine(offset, parts)));
    if (parts == 2) codegen::store(stored.imag, memory.base, value(algebra.affine(offset, 2, 1)));
    return;
  }
  std::vector<int> interleaved(2 * static_cast<size_t>(lanes));
  for (int i = 0; i < 2 * lanes; ++i) interleaved[i] = i / 2 + i % 2 * lanes;
  codegen::store(parts == 1 ? stored.real : pick_lanes(stored.real, stored.imag, interleaved),
                 memory.base, value(algebra.affine(first, parts)), multiple_of(first) * parts);
}

Vals Addressing::loop(Range range, Val begin, Val end, int64_t trips, Vals carried,
                      const Body& body) {
  return function.loop(begin, end, static_cast<double>(trips), std::move(carried),
                       [&](Val i, const Vals& values) { return body(bind(i, range), values); });
}

Vals Addressing::loop(Range range, Vals carried, const Body& body) {
  if (range.size() <= 0) return carried;
  if (range.size() == 1) return body(algebra.constant(range.begin), carried);
  return loop(range, index_constant(range.begin), index_constant(range.end), range.size(),
              std::move(carried), body);
}

void Addressing::loop(Range range, const std::function<void(Expr)>& body) {
  loop(range, {}, [&](Expr i, const Vals&) {
    body(i);
    return Vals();
  });
}

void Addressing::partial_loop(Range range, std::optional<Val> limit, bool is_shared,
                              const std::function<void(Expr)>& body) {
  if (range.size() <= 0 || (!limit && !is_shared)) return loop(range, body);
  Val begin = index_constant(range.begin);
  Val end = limit ? min(*limit, range.end) : index_constant(range.end);
  if (is_shared) {
    const Val size = max(end - begin, 0);
    end = (function.first() + 1) * size / function.second() + range.begin;
    begin = function.first() * size / function.second() + range.begin;
  }
  loop(range, begin, end, range.size(), {}, [&](Expr i, const Vals&) {
    body(i);
    return Vals();
  });
}

}  // namespace shoal::codegen
