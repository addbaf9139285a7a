// The eigenproblem of diag(poles) + rho weights weights^T, for all blocks of a level at once.
// Gu and Eisenstat's recomputed weights keep the eigenvectors orthogonal.
#include "ops/linalg/common/matrices.h"
#include "ops/linalg/spectral/bisection.h"
#include "ops/linalg/spectral/tridiagonal_blocks.h"

namespace torch_vk::linalg {
namespace {

class RankOneUpdate {
 public:
  RankOneUpdate(const Workspace& space, int64_t level)
      : space_(space), level_(level), n_(space.bands.size(2)), width_(space.widest_block(level)) {}

  Solved solve() const {
    deflate();
    find_roots();
    recompute_weights();
    return form_vectors();
  }

 private:
  // Drops negligible weights, and rotates those of nearly equal poles into one. A thread takes a block.
  void deflate() const {
    Cells cells("eigh", space_.bands.device(), space_.bands.size(0), int64_t{1} << level_);
    const Level at(cells, space_, level_);
    const bool doubles = cells.specialize(space_.bands.scalar_type() == c10::kDouble);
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
      Cells cells("eigh", space_.bands.select(1, 0));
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
    Cells cells("eigh", space_.bands.select(1, 0));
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

  Solved form_vectors() const {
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

  const Workspace& space_;
  int64_t level_;
  int64_t n_;
  int64_t width_;
};

}  // namespace

Solved solve_rank_one_update(const Workspace& space, int64_t level) {
  return RankOneUpdate(space, level).solve();
}

}  // namespace torch_vk::linalg
