// Eigenvectors by Cuppen's divide and conquer.
// The matrix is torn into single elements, and each level joins all pairs of neighbouring blocks at once.
// In the basis of its halves' eigenvectors, a block is diag(poles) + rho weights weights^T.
#include <bit>

#include "ops/linalg/spectral/tridiagonal.h"
#include "ops/linalg/spectral/tridiagonal_blocks.h"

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

  int64_t halves_per_matrix() const { return int64_t{2} << level_; }

  struct Half {
    Value batch, first, size;
  };

  // The halves of all blocks of all matrices, within a kernel.
  struct Halves {
    Halves(Launch& launch, const Join& join)
        : level(launch, join.space_, join.level_), count(launch.divisor(join.halves_per_matrix())) {}

    Half operator[](Value job) const {
      const auto [batch, number] = count.divmod(job);
      const Block block = level.block(number >> 1);
      const Value first = select(number & 1, block.middle, block.begin);
      return {batch, first, select(number & 1, block.end, block.middle) - first};
    }

    Level level;
    Divisor count;
  };

  // One product for each half. Narrower halves are padded with zeros.
  at::Tensor change_basis(const at::Tensor& inner) const {
    const int64_t side = halves_.vectors.size(2);
    const at::Tensor bases =
        new_tensor({inner.size(0) * halves_per_matrix(), side, side}, inner.scalar_type(), inner.device())
            .mT();
    const at::Tensor coordinates = new_matrices(bases, side, width_);

    Cells gather("eigh", coordinates.device(), bases.size(0), side, std::max(side, width_));
    const Halves from(gather, *this);
    const Array basis_in = gather.reads(halves_.vectors);
    const Array coordinates_in = gather.reads(inner);
    const Array basis_out = gather.writes(bases);
    const Array coordinates_out = gather.writes(coordinates);
    gather.run([&](Value job, Value row, Value column) {
      const Half half = from[job];
      when(column < basis_out.size(2), [&] {
        const auto load = [&] { return basis_in.load({half.batch, half.first + row, column}); };
        basis_out.store({job, row, column}, value_if(row < half.size && column < half.size, load, 0));
      });
      when(column < coordinates_out.size(2), [&] {
        const auto load = [&] {
          return coordinates_in.load(
              {half.batch, from.level.get(Link::kPlace, half.batch, half.first + row), column});
        };
        coordinates_out.store({job, row, column}, value_if(row < half.size, load, 0));
      });
    });

    const at::Tensor padded = product(bases, coordinates);
    at::Tensor joined = new_matrices(inner, n_, width_);
    Cells place("eigh", padded);
    const Halves to(place, *this);
    const Array sums = place.reads(padded);
    const Array result = place.writes(joined);
    place.run([&](Value job, Value row, Value column) {
      const Half half = to[job];
      when(row < half.size,
           [&] { result.store({half.batch, half.first + row, column}, sums.load({job, row, column})); });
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
