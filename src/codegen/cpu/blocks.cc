#include "codegen/cpu/blocks.h"

#include "codegen/cpu/loop_nests.h"

namespace shoal::codegen::cpu {

using namespace hlo;

Vals loop_in_piece(Emitter& e, Cut cut, Expr piece, int64_t unit, Vals carried,
                   const Addressing::Body& body, std::optional<int64_t> limit) {
  const int64_t units = limit.value_or(ceil_div(cut.size, unit));
  const int64_t each = cut.step / unit;
  const Expr first = e.algebra.affine(piece, each);
  if (cut.needed) {
    const Val end = min(min(e.value(first) + each, units), (*cut.needed + (unit - 1)) / unit);
    return e.loop({0, units}, e.value(first), end, each, std::move(carried), body);
  }
  if (cut.pieces() == 1) return e.loop({0, units}, std::move(carried), body);
  if (units == each * cut.pieces()) {
    return e.loop({0, each}, std::move(carried), [&](Expr i, const Vals& values) {
      return body(e.algebra.add(first, i), values);
    });
  }
  return e.loop({0, units}, e.value(first), min(e.value(first) + each, units), each,
                std::move(carried), body);
}

void loop_in_piece(Emitter& e, Cut cut, Expr piece, int64_t unit,
                   const std::function<void(Expr)>& body, std::optional<int64_t> limit) {
  const auto step = [&](Expr i, const Vals&) {
    body(i);
    return Vals();
  };
  loop_in_piece(e, cut, piece, unit, {}, step, limit);
}

Block::Block(Emitter& e, ElementType type, Cut rows, Cut columns)
    : rows(rows),
      columns(columns),
      e_(e),
      memory_{e.function.scratch(rows.step * columns.step * static_cast<int64_t>(bytes_of(type))),
              type} {}

Expr Block::offset(Expr row, Expr column) const {
  IndexAlgebra& algebra = e_.algebra;
  return algebra.add(algebra.add(column, column_piece, -columns.step),
                     algebra.add(row, row_piece, -rows.step), columns.step);
}

void Block::fill_transposed(int tile, const Source& source) const {
  IndexAlgebra& algebra = e_.algebra;
  const Memory staged{
      e_.function.scratch(tile * tile * static_cast<int64_t>(bytes_of(memory_.type))),
      memory_.type};
  std::vector<int> low(tile);
  std::vector<int> high(tile);
  for (int i = 0; i < tile; ++i) high[i] = (low[i] = i / 2 + i % 2 * tile) + tile / 2;
  const auto interleave = [](const Element& a, const Element& b, const std::vector<int>& lanes) {
    return Element{pick_lanes(a.real, b.real, lanes),
                   a.imag ? pick_lanes(a.imag, b.imag, lanes) : Val()};
  };

  loop_in_piece(e_, columns, column_piece, tile, [&](Expr column_tile) {
    loop_in_piece(e_, rows, row_piece, tile, [&](Expr row_tile) {
      const Expr row = algebra.affine(row_tile, tile);
      const Expr column = algebra.affine(column_tile, tile);
      e_.loop({0, tile}, [&](Expr i) {
        e_.store(staged, e_.vector_from(algebra.affine(i, tile), tile),
                 source(e_.vector_from(row, tile), algebra.add(column, i)));
      });
      Elements vectors;
      for (int i = 0; i < tile; ++i)
        vectors.push_back(e_.load(staged, e_.vector_from(algebra.constant(i * tile), tile)));
      // Each perfect shuffle rotates the bits of an element's number by one place.
      for (int round = 1; round < tile; round *= 2) {
        Elements next;
        for (int i = 0; i < tile; ++i)
          next.push_back(
              interleave(vectors[i / 2], vectors[i / 2 + tile / 2], i % 2 == 0 ? low : high));
        vectors = std::move(next);
      }
      for (int i = 0; i < tile; ++i)
        store(algebra.affine(row, 1, i), e_.vector_from(column, tile), vectors[i]);
    });
  });
}

void write_in_blocks(Emitter& e, const Instruction& hero, int64_t row_dim, Block& block, int lanes,
                     int threads, const std::function<void(Index)>& fill) {
  const Dims& dims = hero.shape.dims;
  Dims tasks = dims;
  tasks[row_dim] = block.rows.pieces();
  tasks.back() = block.columns.pieces();
  const int64_t vectors = dims.back() / lanes;
  const int rest = static_cast<int>(dims.back() % lanes);

  const std::optional<Val> needed = e.needed_pieces(product(dims) / dims[0]);
  if (row_dim == 0) block.rows.needed = needed;

  const auto task = [&](Index index) {
    block.row_piece = index[row_dim];
    block.column_piece = index.back();
    fill(index);
    const auto read = [&](const Index&) {
      return convert(block.load(index[row_dim], index.back()),
                     hero.is(OpClass::kReducing) ? compute_type(hero.shape.type) : hero.shape.type,
                     hero.shape.type);
    };
    const auto finish = [&](Expr first, int count) {
      index.back() = e.vector_from(first, count);
      e.substitute(hero, read, [&] { e.store_results(index, dims); });
    };
    loop_in_piece(e, block.rows, block.row_piece, 1, [&](Expr row) {
      index[row_dim] = row;
      loop_in_piece(
          e, block.columns, block.column_piece, lanes,
          [&](Expr i) { finish(e.algebra.affine(i, lanes), lanes); }, vectors);
      if (rest == 0) return;
      e.function.when(equal(e.value(block.column_piece), tasks.back() - 1),
                      [&] { finish(e.algebra.constant(vectors * lanes), rest); });
    });
  };
  walk_box(e, whole_box(tasks), tasks, {1, threads > 1 ? std::ssize(tasks) : 1, threads},
           [&](const Index& index) {
             if (!needed) return task(index);
             e.function.when(e.value(index[0]) * (row_dim == 0 ? block.rows.step : 1) < *needed,
                             [&] { task(index); });
           });
}

void write_transpose(Emitter& e, const Instruction& transpose, int threads) {
  // A small block stays in the first-level cache. Beyond the caches, longer runs and prefetching
  // win.
  const bool is_large = transpose.shape.bytes() >= 8 << 20;
  const int64_t side = is_large ? 128 : 64;
  const Dims& dims = transpose.shape.dims;
  const int64_t row_dim = inverse_permutation(transpose.get(attr::kDimensions)).back();
  const int fitting = e.function.machine().vector_bytes /
                      static_cast<int>(bytes_of(real_type(transpose.shape.type)));
  const int tile = std::min(fitting, std::min(dims[row_dim], dims.back()) >= 16 ? 16 : 8);
  const auto cut = [&](int64_t size) { return Cut{size, std::min(side, round_up(size, 16))}; };
  Block block(e, transpose.shape.type, cut(dims[row_dim]), cut(dims.back()));
  write_in_blocks(
      e, transpose, row_dim, block, std::min(e.vector_lanes, 16), threads, [&](Index index) {
        block.fill_transposed(tile, [&](Expr row, Expr column) {
          index.back() = column;
          if (is_large) {
            index[row_dim] = e.algebra.add(row, e.vector_from(e.algebra.constant(0), tile), -1);
            index.back() = e.algebra.affine(column, 1, tile);
            for (size_t at = 0; at < tile * bytes_of(transpose.shape.type); at += 64) {
              e.prefetch(transpose, index);
              index[row_dim] = e.algebra.affine(
                  index[row_dim], 1, static_cast<int64_t>(64 / bytes_of(transpose.shape.type)));
            }
            index.back() = column;
          }
          index[row_dim] = row;
          return e.operand(transpose, 0, index);
        });
      });
}

}  // namespace shoal::codegen::cpu
