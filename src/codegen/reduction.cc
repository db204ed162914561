#include "codegen/reduction.h"

#include <bit>
#include <limits>

#include "codegen/elementwise.h"
#include "hlo/analysis.h"

namespace shoal::codegen {

using namespace hlo;
using enum Opcode;

Accumulator::Accumulator(const Instruction& op, bool in_f64)
    : reducer_(op.called.empty() ? nullptr : op.called[0]),
      simple_op_(reducer_ == nullptr ? kAdd : simple_reducer(*reducer_)),
      type_(first_array(op.shape).type),
      wide_type_(!simple_op_                                       ? type_
                 : in_f64 && simple_op_ == kAdd && is_float(type_) ? ElementType::kF64
                                                                   : compute_type(type_)) {}

bool Accumulator::is_reorderable() const {
  if (simple_op_) return true;
  // An argmax breaks ties by index, so it picks the same element in any order.
  const auto is_index_test = [](const Instruction* op) {
    return op->is(kCompare) && op->get(attr::kDirection) == "LT" &&
           is_integer(op->operand_shape(0).type);
  };
  const auto results = reducer_->results();
  return results.size() == 2 && results[0]->is(kSelect) && results[1]->is(kSelect) &&
         std::ranges::any_of(reducer_->instructions, is_index_test);
}

Elements Accumulator::start_of_lane(const Elements& initial) const {
  const auto filled = [&](Val one) {
    return Elements{convert({one}, ElementType::kF32, wide_type_)};
  };
  if (simple_op_ == kAdd || simple_op_ == kXor) return filled(constant(kFloat32, -0.0));
  return simple_op_ == kMultiply ? filled(constant(kFloat32, 1.0)) : initial;
}

Elements Accumulator::widen(Elements values) const {
  values[0] = convert(values[0], type_, wide_type_);
  return values;
}

Elements Accumulator::narrow(Elements values) const {
  values[0] = convert(values[0], wide_type_, type_);
  return values;
}

Elements Accumulator::combine(const Elements& a, const Elements& b) const {
  // A maximum tests its first operand for NaN, which is then off the chain of dependent steps.
  if (simple_op_) return {apply_binary(*simple_op_, wide_type_, b[0], a[0])};
  return apply_computation(*reducer_, joined(a, b));
}

namespace {

Elements initial_values(Emitter& emitter, const Instruction& op) {
  if (op.called.empty())
    return {convert({constant(kFloat32, 0.0)}, ElementType::kF32, op.shape.type)};
  Elements values;
  for (size_t i = op.operands.size() / 2; i < op.operands.size(); ++i)
    values.push_back(emitter.element(*op.operands[i], {}));
  return values;
}

Elements each_part(Elements values, const std::function<Val(Val)>& f) {
  for (Element& value : values) value = map_parts(value, f);
  return values;
}

Elements splat_all(const Elements& values, int lanes) {
  return each_part(values, [&](Val part) { return splat(part, lanes); });
}

Elements some_lanes(const Elements& values, int first, int count) {
  return each_part(values, [&](Val part) { return lanes_of(part, first, count); });
}

class Reducer {
 public:
  Reducer(Emitter& emitter, const Instruction& op, const Index& index)
      : e_(emitter), op_(op), index_(index), accumulator_(op), extents_(extra_extents(op)) {}

  Elements emit() {
    const Elements initial = accumulator_.widen(initial_values(e_, op_));
    const int lanes = facts_of(index_).lanes;
    const bool can_share =
        lanes == 1 && op_.is(kReduce) && accumulator_.is_reorderable() && product(extents_) > 1;
    if (can_share && e_.warp && e_.function.level() <= e_.warp->level) {
      return accumulator_.narrow(accumulator_.combine(initial, across_warp(initial)));
    }
    if (!can_share || e_.function.machine().is_gpu) {
      return accumulator_.narrow(nest({}, extents_.size(), splat_all(initial, lanes),
                                      [&](const Index& extra, const Elements& sums) {
                                        return splat_all(take_in(extra, sums), lanes);
                                      }));
    }
    return accumulator_.narrow(accumulator_.combine(initial, along_vectors(initial)));
  }

 private:
  using Step = std::function<Elements(const Index&, const Elements&)>;

  Elements loop(Range range, const Elements& sums,
                const std::function<Elements(Expr, const Elements&)>& body) {
    return from_parts(e_.loop(range, parts_of(sums),
                              [&](Expr i, const Vals& parts) {
                                return parts_of(body(i, from_parts(parts, sums)));
                              }),
                      sums);
  }

  /// Loops over the first `depth` extents.
  Elements nest(const Index& extra, size_t depth, const Elements& sums, const Step& step) {
    if (extra.size() == depth) return step(extra, sums);
    return loop({0, extents_[extra.size()]}, sums, [&](Expr i, const Elements& inner) {
      return nest(joined(extra, {i}), depth, inner, step);
    });
  }

  Elements take_in(const Index& extra, const Elements& sums) {
    const Access access = operand_access(e_.algebra, op_, 0, index_, extra);
    const std::optional<Val> inside = e_.test(access.conditions);
    if (!inside) return sums;
    Elements next = combine_with(access.index, extra, sums);
    for (size_t i = 0; i < next.size() && *inside; ++i) next[i] = select(*inside, next[i], sums[i]);
    return next;
  }

  Elements combine_with(const Index& at, const Index& extra, const Elements& sums) {
    const Instruction& input = *op_.operands[0];
    const ElementType type = compute_type(input.shape.type);
    if (op_.called.empty()) {
      const ElementType wide = compute_type(op_.shape.type);
      return {multiply_add(
          wide, convert(e_.element(input, at), input.shape.type, wide),
          convert(e_.operand(op_, 1, index_, extra), op_.operand_shape(1).type, wide), sums[0])};
    }
    const Instruction* term = &input;
    Index in_term = at;
    for (; term->is(kReshape); term = term->operands[0])
      in_term = operand_access(e_.algebra, *term, 0, in_term, {}).index;
    if (accumulator_.simple_op() == kAdd && term->is(kMultiply) && type == input.shape.type) {
      return {multiply_add(type, e_.operand(*term, 0, in_term), e_.operand(*term, 1, in_term),
                           sums[0])};
    }
    Elements values;
    for (size_t i = 0; i < sums.size(); ++i) values.push_back(e_.element(*op_.operands[i], at));
    return accumulator_.combine(sums, accumulator_.widen(values));
  }

  /// Several vectors at a time hide the latency of a long chain.
  int lanes_for(int64_t length) const {
    constexpr int64_t kLongRow = 16;  // In vectors.
    constexpr size_t kLightBody = 12;
    const bool is_light =
        e_.fusion.instructions.size() <= kLightBody || op_.operands[0]->is(kParameter);
    const int vectors = length < kLongRow * e_.vector_lanes ? 1 : is_light ? 4 : 2;
    return std::min(vectors * e_.vector_lanes,
                    static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(length, 1 << 20))));
  }

  /// Each lane reduces its own share of the last reduced dimension.
  Elements along_vectors(const Elements& initial) {
    size_t outer = e_.merges_reduced_dims ? 0 : extents_.size() - 1;
    while (outer > 0 && product(std::span(extents_).subspan(outer)) == 1) --outer;
    const Dims merged(extents_.begin() + static_cast<int64_t>(outer), extents_.end());
    const int64_t length = product(merged);
    const int lanes = lanes_for(length);
    const int rest = static_cast<int>(length % lanes);

    Elements sums = nest(
        {}, outer, splat_all(accumulator_.start_of_lane(initial), lanes),
        [&](const Index& extra, const Elements& before) {
          const auto step = [&](Expr first, int count, const Elements& partial) {
            const Index inner = e_.algebra.unflatten(e_.vector_from(first, count), merged);
            return splat_all(take_in(joined(extra, inner), partial), count);
          };
          Elements after = loop({0, length / lanes}, before, [&](Expr i, const Elements& partial) {
            return step(e_.algebra.affine(i, lanes), lanes, partial);
          });
          if (rest == 0) return after;
          Vals parts =
              parts_of(step(e_.algebra.constant(length - rest), rest, some_lanes(after, 0, rest)));
          const Vals untouched = parts_of(some_lanes(after, rest, lanes - rest));
          for (size_t i = 0; i < parts.size(); ++i)
            parts[i] = concatenate({parts[i], untouched[i]});
          return from_parts(parts, after);
        });
    return across_lanes(sums, lanes);
  }

  Elements across_lanes(Elements sums, int lanes) const {
    while ((lanes /= 2) > 0)
      sums = splat_all(
          accumulator_.combine(some_lanes(sums, 0, lanes), some_lanes(sums, lanes, lanes)), lanes);
    return sums;
  }

  /// Each thread reduces its own share, and all end up with the whole.
  Elements across_warp(const Elements& initial) {
    const int64_t length = product(extents_);
    const int lanes =
        extents_.back() % e_.vector_lanes == 0 && length >= e_.vector_lanes * kWarpThreads
            ? e_.vector_lanes
            : 1;
    const Elements start = splat_all(accumulator_.start_of_lane(initial), lanes);
    const Vals parts =
        e_.warp_loop(length / lanes, parts_of(start), [&](Expr i, const Vals& before) {
          const Index extra =
              e_.algebra.unflatten(e_.vector_from(e_.algebra.affine(i, lanes), lanes), extents_);
          return parts_of(take_in(extra, from_parts(before, start)));
        });
    Elements sums = across_lanes(from_parts(parts, start), lanes);
    for (int mask = kWarpThreads / 2; mask > 0; mask /= 2) {
      sums = accumulator_.combine(
          sums, each_part(sums, [&](Val part) { return from_other_thread(part, mask); }));
    }
    return sums;
  }

  Emitter& e_;
  const Instruction& op_;
  const Index& index_;
  Accumulator accumulator_;
  Dims extents_;
};

}  // namespace

Elements emit_reduction(Emitter& emitter, const Instruction& op, const Index& index) {
  return Reducer(emitter, op, index).emit();
}

Dims scanned_lines(const Instruction& scan) {
  Dims lines = scan.shape.dims;
  lines[as_scan(scan)->dimension] = 1;
  return lines;
}

void emit_scan(Emitter& e, Index line) {
  // Beyond this, a running f32 sum drifts further than XLA's tree does.
  constexpr int64_t kLongScan = 256;
  const Instruction& op = *e.fusion.root;
  const Scan scan = *as_scan(op);
  const int64_t length = op.shape.dims[scan.dimension];
  const Accumulator accumulator(op, length > kLongScan);
  const Elements initial =
      splat_all(accumulator.widen(initial_values(e, op)), facts_of(line).lanes);
  e.loop({0, length}, parts_of(initial), [&](Expr i, const Vals& before) {
    line[scan.dimension] = scan.reversed ? e.algebra.affine(i, -1, length - 1) : i;
    const Elements sum = accumulator.combine(from_parts(before, initial),
                                             accumulator.widen(e.elements(*op.operands[0], line)));
    e.store(e.result(0), e.algebra.flatten(line, op.shape.dims), accumulator.narrow(sum)[0]);
    return parts_of(sum);
  });
}

}  // namespace shoal::codegen
