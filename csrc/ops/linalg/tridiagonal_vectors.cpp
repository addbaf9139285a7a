// Eigenvectors by Cuppen's divide and conquer.
// The matrix is torn into single elements, and each level joins all pairs of neighbouring blocks at once.
// In the basis of its halves' eigenvectors, a block is diag(poles) + rho weights weights^T.
#include <bit>

#include "engines/matmul/matmul.h"
#include "ops/linalg/tridiagonal.h"
#include "ops/linalg/tridiagonal_blocks.h"

namespace torch_vk::linalg {
namespace {

Solved torn_apart(const at::Tensor& bands) {
  const int64_t n = bands.size(2);
  Solved single{new_vectors(bands, n), new_matrices(bands, n, 1)};
  Cells cells("eigh", single.values);
  const Array band = cells.reads(bands);
  const Array values = cells.writes(single.values);
  const Array vectors = cells.writes(single.vectors);
  cells.run([&](Value batch, Value i) {
    const Value after = band.load({batch, 1, select(i + 1 < band.size(2), i + 1, 0)});
    values.store({batch, i}, band.load({batch, 0, i}) - abs(band.load({batch, 1, i})) - abs(after));
    vectors.store({batch, i, 0}, 1);
  });
  return single;
}

class Join {
 public:
  Join(const Workspace& space, int64_t level, const Solved& halves)
      : space_(space),
        halves_(halves),
        level_(level),
        n_(space.bands.size(2)),
        width_(space.widest_block(level)) {}

  Solved run() const {
    sort_poles();
    const Solved inner = solve_rank_one_update(space_, level_);
    return {inner.values, change_basis(inner.vectors)};
  }

 private:
  void sort_poles() const {
    Cells cells("eigh", halves_.values);
    const Level at(cells, space_, level_);
    const Array values = cells.reads(halves_.values);
    const Array vectors = cells.reads(halves_.vectors);
    cells.run(
        [&](Value batch, Value i) {
          const Block block = at.block_of(i);
          const Value place = Level::sorted_place(batch, block, i, values);
          const Value second = i >= block.middle;
          const Value weight = vectors.load(
              {batch, block.middle - select(second, 0, 1), i - select(second, block.middle, block.begin)});
          at.set(Link::kPlace, batch, i, place);
          at.set(Real::kPole, batch, place, values.load({batch, i}));
          at.set(Real::kWeight, batch, place, select(second && at.joint(batch, block) < 0, -weight, weight));
        },
        width_);
  }

  // One product for each half. Narrower halves are padded with zeros.
  at::Tensor change_basis(const at::Tensor& inner) const {
    at::Tensor joined = new_matrices(inner, n_, width_);
    const int64_t halves_per_matrix = int64_t{2} << level_;
    const int64_t side = halves_.vectors.size(2);
    Matmul product("eigh", inner.device(),
                   {inner.size(0) * halves_per_matrix, side, width_, side, false, false},
                   inner.scalar_type());
    const Level at(product, space_, level_);
    const Divisor halves = product.divisor(halves_per_matrix);
    const Array basis = product.reads(halves_.vectors);
    const Array coordinates = product.reads(inner);
    const Array result = product.writes(joined);
    struct Half {
      Value batch, first, size;
    };
    const auto half_of = [&](Value job) {
      const auto [batch, number] = halves.divmod(job);
      const Block block = at.block(number >> 1);
      const Value first = select(number & 1, block.middle, block.begin);
      return Half{batch, first, select(number & 1, block.end, block.middle) - first};
    };
    product.run(
        [&](Value job, Value row, Value k) {
          const Half half = half_of(job);
          return value_if(
              row < half.size && k < half.size, [&] { return basis.load({half.batch, half.first + row, k}); },
              0);
        },
        [&](Value job, Value k, Value column) {
          const Half half = half_of(job);
          const auto load = [&] {
            return coordinates.load({half.batch, at.get(Link::kPlace, half.batch, half.first + k), column});
          };
          return value_if(k < half.size, load, 0);
        },
        [&](Value job, Value row, Value column, Value sum) {
          const Half half = half_of(job);
          when(row < half.size, [&] { result.store({half.batch, half.first + row, column}, sum); });
        });
    return joined;
  }

  const Workspace& space_;
  const Solved& halves_;
  int64_t level_;
  int64_t n_;
  int64_t width_;
};

at::Tensor lowest_vectors(const Workspace& space, const Solved& whole, int64_t count) {
  const int64_t n = whole.values.size(1);
  at::Tensor lowest = new_matrices(whole.vectors, n, count);
  Cells cells("eigh", whole.values);
  const Level at(cells, space, 0);
  const Array values = cells.reads(whole.values);
  const Array vectors = cells.reads(whole.vectors);
  const Array result = cells.writes(lowest);
  cells.run(
      [&](Value batch, Value j) {
        const Value place = Level::sorted_place(batch, at.block_of(j), j, values);
        loop(0, select(place < result.size(2), result.size(1), 0),
             [&](Value row) { result.store({batch, row, place}, vectors.load({batch, row, j})); });
      },
      n);
  return lowest;
}

}  // namespace

at::Tensor Tridiagonal::eigenvectors(int64_t count) const {
  const int64_t n = bands_.size(2);
  const auto fields = [&](auto field_count, ScalarType dtype) {
    return new_tensor({bands_.size(0), static_cast<int64_t>(field_count), n}, dtype, bands_.device());
  };
  const Workspace space{bands_, fields(Real::kCount, bands_.scalar_type()), fields(Link::kCount, c10::kInt)};
  Solved solved = torn_apart(bands_);
  for (auto level = static_cast<int64_t>(std::bit_width<uint64_t>(n - 1)); level-- > 0;) {
    solved = Join(space, level, solved).run();
  }
  return lowest_vectors(space, solved, count);
}

}  // namespace torch_vk::linalg
