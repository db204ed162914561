// A dot keeps a tile of sums in registers: each step broadcasts one element per row of the left
// operand and multiplies it with a few vectors of the right. Every sum runs in the order of K.
// For a convolution, K runs over the window and the input features.
#include <bit>
#include <cmath>

#include "codegen/cpu/blocks.h"
#include "codegen/cpu/loop_nests.h"
#include "codegen/elementwise.h"

namespace shoal::codegen::cpu {
namespace {

using namespace hlo;

struct Plan {
  int tile_rows = 1, tile_columns = 1;
  Cut m, n, k;
  /// Whether the right operand is first copied into a dense panel, one tile wide.
  bool packs = false;
  bool prefetches = false;  ///< The next piece of K of the right operand.
};

/// Cuts into equal pieces of at most about `most`, in whole units.
Cut even_cut(int64_t size, int64_t most, int64_t unit) {
  return {size, round_up(ceil_div(size, ceil_div(size, std::max(most, unit))), unit)};
}

/// The tile with the fewest cycles: two multiply-adds or loads a cycle, with a latency of four.
void choose_tile(Plan& plan, int lanes, int registers) {
  constexpr int kMostRows = 12;  // Each takes an address register.
  constexpr int kMostVectors = 8;
  double least = HUGE_VAL;
  for (int vectors = 1; vectors <= kMostVectors; ++vectors) {
    for (int rows = 1; rows <= kMostRows && (rows + 1) * vectors + 1 <= registers; ++rows) {
      const double step = std::max({rows * vectors, rows + vectors, 8}) + 0.25 * (rows + vectors);
      const double cycles = step * static_cast<double>(ceil_div(plan.m.size, rows) *
                                                       ceil_div(plan.n.size, vectors * lanes));
      if (cycles >= least) continue;
      least = cycles;
      plan.tile_rows = rows;
      plan.tile_columns = vectors * lanes;
    }
  }
}

/// Whether the right operand is contiguous along K, and not along its rows.
bool is_right_transposed(const Instruction& dot) {
  return dot.is(Opcode::kDot) && dot.get(attr::kRhsContractingDims)[0] == dot.shape.rank() - 1;
}

/// No more than the columns fill, since wide vectors of small integers are slow to multiply.
int lanes_for(const Instruction& dot, const Machine& machine) {
  const auto bytes = static_cast<int>(bytes_of(real_type(compute_type(dot.shape.type))));
  const auto filled =
      static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(dot.shape.dims.back(), 64)));
  return std::clamp(filled, 16 / bytes, machine.vector_bytes / bytes);
}

Plan make_plan(const Instruction& dot, const Machine& machine, int lanes, int threads) {
  // benchmarks/programs.py set these.
  constexpr int64_t kSecondCacheBytes = 1 << 20;

  constexpr int64_t kFirstCacheBytes = 24 << 10;
  constexpr int64_t kSumsBytes = 128 << 10;
  constexpr int64_t kPanelBytes = 256 << 10;
  constexpr int64_t kMostRows = 512;

  const Dims& dims = dot.shape.dims;
  const int64_t m = dims[dims.size() - 2];
  const int64_t n = dims.back();
  const int64_t k = product(extra_extents(dot));
  const auto bytes = static_cast<int64_t>(bytes_of(compute_type(dot.shape.type)));
  Plan plan{1, 1, {m, m}, {n, n}, {k, k}};
  const int registers = machine.vector_registers;
  choose_tile(plan, lanes, is_complex(dot.shape.type) ? registers / 2 - 1 : registers);

  const bool is_small = k * n * bytes <= kFirstCacheBytes;
  const bool is_large = k * n * bytes > kSecondCacheBytes;
  const bool streams = m <= (is_large ? 48 : 24);
  const bool is_plain = dot.operands[1]->is(Opcode::kParameter) &&
                        dot.operand_shape(1).type == compute_type(dot.shape.type);
  // Each row of an image finds the kernel in cache.
  if (dot.is(Opcode::kConvolution) && is_plain && !is_large) {
    plan.m.step = plan.tile_rows;
    plan.n.step = plan.tile_columns;
    return plan;
  }
  plan.packs = is_right_transposed(dot) ||
               (!streams && !(is_small && is_plain && n % plan.tile_columns == 0));
  if (plan.packs) {
    plan.m = even_cut(
        m, std::min(kMostRows, ceil_div(m, ceil_div(threads, ceil_div(n, plan.tile_columns)))),
        plan.tile_rows);
    plan.n.step = plan.tile_columns;
    plan.k = even_cut(k, kPanelBytes / (plan.tile_columns * bytes), 16);

    return plan;
  }
  // Few rows are bound by memory, which is fastest when whole rows of the right operand stream by.
  plan.m = even_cut(m, streams ? m : plan.tile_rows, plan.tile_rows);
  plan.n = even_cut(n, std::min(ceil_div(n, threads), kSumsBytes / (plan.m.step * bytes)),
                    plan.tile_columns);
  if (!is_small) plan.k = even_cut(k, m <= 16 ? 8 : 16, 1);
  plan.prefetches = !is_small;
  return plan;
}

class DotWriter {
 public:
  DotWriter(Emitter& e, const Instruction& dot, int threads)
      : e_(e),
        dot_(dot),
        type_(compute_type(dot.shape.type)),
        threads_(threads),
        lanes_(lanes_for(dot, e.function.machine())),
        plan_(make_plan(dot, e.function.machine(), lanes_, threads)),
        sums_(e, type_, plan_.m, plan_.n) {
    if (plan_.packs) panel_.emplace(e, type_, plan_.k, plan_.n);
  }

  void write() {
    write_in_blocks(
        e_, dot_, dot_.shape.rank() - 2, sums_, std::min(lanes_, e_.vector_lanes), threads_,
        [&](const Index& index) {
          index_ = index;
          e_.loop({0, plan_.k.pieces()}, [&](Expr k_piece) {
            if (panel_) {
              pack(k_piece);
              vacate_registers();  // LLVM would keep packing's constants, and spill the tile.
            }
            loop_in_piece(e_, plan_.n, sums_.column_piece, plan_.tile_columns, [&](Expr j) {
              loop_in_piece(e_, sums_.rows, sums_.row_piece, plan_.tile_rows, [&](Expr i) {
                multiply_tile(e_.algebra.affine(i, plan_.tile_rows), j, k_piece);
              });
            });
          });
        });
  }

 private:
  /// One register's worth each: LLVM would round a wider vector up to a power of two.
  Index tile_columns(Expr tile) {
    Index vectors;
    for (int first = 0; first < plan_.tile_columns; first += lanes_) {
      vectors.push_back(e_.vector_from(e_.algebra.affine(tile, plan_.tile_columns, first), lanes_));
    }
    return vectors;
  }

  Index within_sum(Expr k) { return e_.algebra.unflatten(k, extra_extents(dot_)); }

  /// Element (`free`, k) of an operand.
  Element factor(int operand, Expr free, Expr k) {
    Index index = index_;
    index[index.size() - 2 + operand] = free;
    return convert(e_.operand(dot_, operand, index, within_sum(k)),
                   dot_.operand_shape(operand).type, type_);
  }

  void prefetch_right(Expr first_column, Expr k) {
    const auto per_line = static_cast<int64_t>(64 / bytes_of(dot_.operand_shape(1).type));
    for (int64_t column = 0; column < plan_.tile_columns; column += per_line) {
      Index index = index_;
      index.back() = e_.algebra.affine(first_column, 1, column);
      e_.prefetch(*dot_.operands[1],
                  operand_access(e_.algebra, dot_, 1, index, within_sum(k)).index);
    }
  }

  void pack(Expr k_piece) {
    panel_->row_piece = k_piece;
    panel_->column_piece = sums_.column_piece;
    if (is_right_transposed(dot_)) {
      return panel_->fill_transposed(std::min(lanes_, 16),
                                     [&](Expr k, Expr column) { return factor(1, column, k); });
    }
    loop_in_piece(e_, plan_.k, k_piece, 1, [&](Expr k) {
      for (const Expr columns : tile_columns(sums_.column_piece))
        panel_->store(k, columns, factor(1, columns, k));
    });
  }

  /// Rows and columns past the end compute on whatever they find, and are never read.
  void multiply_tile(Expr first_row, Expr tile_number, Expr k_piece) {
    const Index vectors = tile_columns(tile_number);
    const int64_t m = plan_.m.size;
    const Element zero = splat(zero_element(type_), lanes_);
    Index rows;
    Index rows_read;
    Elements tile;
    for (int r = 0; r < plan_.tile_rows; ++r) {
      const Expr row = rows.emplace_back(e_.algebra.affine(first_row, 1, r));
      rows_read.push_back(row->high < m ? row : e_.bind(min(e_.value(row), m - 1), {0, m}));
      for (const Expr columns : vectors) {
        tile.push_back(plan_.k.pieces() == 1 ? zero
                                             : select(splat(e_.value(k_piece) > 0, lanes_),
                                                      sums_.load(row, columns), zero));
      }
    }
    const auto step = [&](Expr k, const Vals& before) {
      Elements right;
      for (const Expr columns : vectors)
        right.push_back(panel_ ? panel_->load(k, columns) : factor(1, columns, k));
      if (plan_.prefetches)
        prefetch_right(e_.algebra.affine(tile_number, plan_.tile_columns),
                       e_.algebra.affine(k, 1, plan_.k.step));
      Elements next = from_parts(before, tile);
      for (size_t i = 0; i < next.size(); ++i) {
        next[i] = multiply_add(type_, factor(0, rows_read[i / right.size()], k),
                               right[i % right.size()], next[i]);
      }
      return parts_of(next);
    };
    tile = from_parts(loop_in_piece(e_, plan_.k, k_piece, 1, parts_of(tile), step), tile);
    for (size_t i = 0; i < tile.size(); ++i)
      sums_.store(rows[i / vectors.size()], vectors[i % vectors.size()], tile[i]);
  }

  Emitter& e_;
  const Instruction& dot_;
  ElementType type_;
  int threads_, lanes_;
  Plan plan_;
  Block sums_;
  std::optional<Block> panel_;
  Index index_;
};

}  // namespace

void write_dot(Emitter& e, const Instruction& dot, int threads) {
  DotWriter(e, dot, threads).write();
}

}  // namespace shoal::codegen::cpu
