// Eigenvectors by Cuppen's divide and conquer, with Gu and Eisenstat's weights to keep them orthogonal.
// The matrix is torn into single elements, and each level joins all pairs of neighbouring blocks at once.
// In the basis of its halves' eigenvectors, a block is diag(poles) + rho weights weights^T.
#include <bit>

#include "ops/linalg/bisection.h"
#include "ops/linalg/tridiagonal.h"
#include "ops/linalg/tridiagonal_blocks.h"

namespace torch_vk::linalg {
namespace {

// Each row has one eigenvalue, and one element of each eigenvector of its block.
struct Solved {
  at::Tensor values;   // (batch, n)
  at::Tensor vectors;  // (batch, n, the widest block)
};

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
        width_(ceil_div(n_, int64_t{1} << level)) {}

  Solved run() const {
    sort_poles();
    deflate();
    find_roots();
    recompute_weights();
    const Solved inner = solve_update();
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

  // Drops negligible weights, and rotates those of nearly equal poles into one. A thread takes a block.
  void deflate() const {
    Cells cells("eigh", space_.bands.device(), space_.bands.size(0), int64_t{1} << level_);
    const Level at(cells, space_, level_);
    const bool doubles = cells.option(space_.bands.scalar_type() == c10::kDouble);
    cells.run(
        [&](Value batch, Value number) {
          const Block block = at.block(number);
          const Value rho = abs(at.joint(batch, block));
          const Value extent = maximum(abs(at.get(Real::kPole, batch, block.begin)),
                                       abs(at.get(Real::kPole, batch, block.end - 1)));
          // The floor keeps the offsets of roots from underflowing.
          const Value tolerance = maximum(maximum(extent, rho) * literal(doubles ? 0x1p-52 : 0x1p-23),
                                          literal(doubles ? 0x1p-500 : 0x1p-60));
          Variable last(convert(-1, block.begin.type()));
          loop(block.begin, block.end, [&](Value i) {
            const Value weight = at.get(Real::kWeight, batch, i);
            at.set(Link::kPartner, batch, i, -1);
            at.set(Link::kNext, batch, i, -1);
            when(
                rho * abs(weight) > tolerance,
                [&] {
                  when(last >= 0, [&] { absorb_if_close(at, batch, last, i, tolerance); });
                  last = i;
                },
                [&] { at.set(Real::kWeight, batch, i, 0); });
          });
        },
        width_);
  }

  static void absorb_if_close(const Level& at, Value batch, Value last, Value i, Value tolerance) {
    const Value weight = at.get(Real::kWeight, batch, i);
    const Value last_weight = at.get(Real::kWeight, batch, last);
    const Value last_pole = at.get(Real::kPole, batch, last);
    const Value gap = at.get(Real::kPole, batch, i) - last_pole;
    const Value length = sqrt(square(weight) + square(last_weight));
    const Value cosine = weight / length;
    const Value sine = -last_weight / length;
    at.set(Link::kNext, batch, last, i);
    when(abs(gap * cosine * sine) <= tolerance, [&] {
      at.set(Real::kWeight, batch, last, 0);
      at.set(Real::kWeight, batch, i, length);
      at.set(Real::kPole, batch, last, last_pole + gap * square(sine));
      at.set(Real::kPole, batch, i, last_pole + gap * square(cosine));
      at.set(Link::kPartner, batch, i, last);
      at.set(Real::kCosine, batch, i, cosine);
      at.set(Real::kSine, batch, i, sine);
    });
  }

  // The secular function 1 + rho sum(weight^2 / (pole - x)) rises through one root after each pole.
  void find_roots() const {
    for (const Bisection::Stage stage : Bisection::stages(space_.bands.scalar_type(), width_)) {
      Cells cells("eigh", halves_.values);
      const Level at(cells, space_, level_);
      const Bisection bisection(cells, stage);
      cells.run(
          [&](Value batch, Value i) {
            when(at.get(Real::kWeight, batch, i) != 0, [&] { refine_root(at, bisection, batch, i); });
          },
          stage.count * width_);
    }
  }

  static void refine_root(const Level& at, const Bisection& bisection, Value batch, Value i) {
    const Block block = at.block_of(i);
    const Value rho = abs(at.joint(batch, block));
    const auto root_is_above = [&](Value origin, Value offset) {
      Variable sum(convert(0, rho.type()));
      at.each_weighted(batch, block, [&](Value k) {
        sum += square(at.get(Real::kWeight, batch, k)) / (at.get(Real::kPole, batch, k) - origin - offset);
      });
      return rho * sum <= -1;
    };
    // A partner's weight has moved on to the row that absorbed it.
    Variable next(at.get(Link::kNext, batch, i));
    loop_while([&] { return next >= 0 && at.get(Real::kWeight, batch, maximum(next, 0)) == 0; },
               [&] { next = at.get(Link::kNext, batch, next); });
    const Value bounded = next >= 0;
    const Value pole = at.get(Real::kPole, batch, i);
    const Value next_pole = at.get(Real::kPole, batch, select(bounded, next, i));
    const Value reach = select(bounded, (next_pole - pole) * 0.5, rho * 4);
    const Value from_next = bounded && root_is_above(pole, reach);
    const Value origin = select(from_next, next_pole, pole);
    const auto toward_root = [&](Value size) { return select(from_next, -size, size); };
    const Value size = bisection.refine(abs(at.get(Real::kOffset, batch, i)), [&](Value trial) {
      return value_if(
          trial <= reach, [&] { return root_is_above(origin, toward_root(trial)) != from_next; }, false);
    });
    at.set(Real::kOrigin, batch, i, origin);
    at.set(Real::kOffset, batch, i, toward_root(size));
  }

  // The weights for which the computed roots are exact.
  void recompute_weights() const {
    Cells cells("eigh", halves_.values);
    const Level at(cells, space_, level_);
    cells.run(
        [&](Value batch, Value i) {
          const Value weight = at.get(Real::kWeight, batch, i);
          when(weight != 0, [&] {
            const Block block = at.block_of(i);
            const Value rho = abs(at.joint(batch, block));
            const Value pole = at.get(Real::kPole, batch, i);
            Variable squared(convert(1, pole.type()));
            at.each_weighted(batch, block, [&](Value k) {
              squared = squared * (at.distance(batch, k, pole) /
                                   select(k == i, rho, at.get(Real::kPole, batch, k) - pole));
            });
            at.set(Real::kExactWeight, batch, i, copysign(sqrt(squared), weight));
          });
        },
        width_);
  }

  // The blocks' eigenvalues, and their eigenvectors in the sorted basis of the halves.
  Solved solve_update() const {
    Solved inner{new_vectors(space_.bands, n_),
                 at::empty({space_.bands.size(0), n_, width_}, space_.bands.options())};
    Cells cells("eigh", inner.values);
    const Level at(cells, space_, level_);
    const Array values = cells.writes(inner.values);
    const Array vectors = cells.writes(inner.vectors);
    cells.run(
        [&](Value batch, Value j) {
          const Block block = at.block_of(j);
          const auto get = [&](Value row) { return vectors.load({batch, row, j - block.begin}); };
          const auto set = [&](Value row, Value x) { vectors.store({batch, row, j - block.begin}, x); };
          const Value is_root = at.get(Real::kWeight, batch, j) != 0;
          values.store({batch, j},
                       select(is_root, at.get(Real::kOrigin, batch, j) + at.get(Real::kOffset, batch, j),
                              at.get(Real::kPole, batch, j)));
          loop(block.begin, block.end, [&](Value row) { set(row, select(row == j, 1, 0)); });
          when(is_root, [&] {
            const Value offset = at.get(Real::kOffset, batch, j);
            Variable squares(convert(0, offset.type()));
            at.each_weighted(batch, block, [&](Value row) {
              const Value x = at.get(Real::kExactWeight, batch, row) *
                              (offset / at.distance(batch, j, at.get(Real::kPole, batch, row)));
              squares += square(x);
              set(row, x);
            });
            const Value length = sqrt(squares);
            at.each_weighted(batch, block, [&](Value row) { set(row, get(row) / length); });
          });
          loop(0, block.end - block.begin, [&](Value step) {
            const Value row = block.end - 1 - step;
            const Value partner = at.get(Link::kPartner, batch, row);
            when(partner >= 0, [&] {
              const Value cosine = at.get(Real::kCosine, batch, row);
              const Value sine = at.get(Real::kSine, batch, row);
              const Value own = get(row);
              const Value other = get(partner);
              set(partner, cosine * other - sine * own);
              set(row, sine * other + cosine * own);
            });
          });
        },
        width_);
    return inner;
  }

  // One product for each half. Narrower halves are padded with zeros.
  at::Tensor change_basis(const at::Tensor& inner) const {
    at::Tensor joined = new_matrices(inner, n_, width_);
    const int64_t halves_per_matrix = int64_t{2} << level_;
    const int64_t side = halves_.vectors.size(2);
    Product product("eigh", inner.device(),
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
  int64_t width_;  // of the widest block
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
