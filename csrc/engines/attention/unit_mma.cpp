// Attention's tiles on the matrix units, in less than 32 KiB of workgroup memory. Each subgroup owns as many
// rows as a matrix has. Their dot products pass through its own corner of that memory to its threads, which
// weigh them in registers and hand the weights back the same way.
#include <bit>

#include "engines/attention/mma.h"
#include "engines/matmul/units.h"
#include "expr/code.h"

namespace torch_vk::attention {
namespace {

using matmul::each_step;
using matmul::Fragments;
using matmul::SharedTile;

constexpr int kSharedFeatures = 128;
constexpr int kMostKeptFeatures = 256;
constexpr int kDotPadding = 4;

class UnitTiles final : public AttentionMma {
 public:
  explicit UnitTiles(const Spans& spans)
      : spans_(spans),
        unit_(code().capabilities, spans.dtype),
        others_(spans.tile_others()),
        top_(matmul::subgroup_index() * literal(unit_.rows)),
        row_(top_ + (matmul::lane_index() >> literal(std::countr_zero<unsigned>(spans.across)))),
        across_(matmul::lane_index() & literal(spans.across - 1)),
        shared_{SharedTile(unit_, others_, kSharedFeatures), SharedTile(unit_, others_, kSharedFeatures)},
        own_shared_(unit_, spans.tile_rows(), others_),
        corners_(LocalArray::kWorkgroup, spans.type, spans.tile_rows() * pitch()),
        sums_(Fragments::kSum, spans.tile_columns() / unit_.columns) {
    sums_.clear();
    before_sweep_ = code().line("");
  }

  LocalArray new_pairs() const override { return {LocalArray::kThread, spans_.type, spans_.other}; }
  LocalArray new_lanes() const override { return {LocalArray::kThread, spans_.type, 1}; }

  void each_row(c10::function_ref<void(const Row&)> body) const override { body({row_, 0}); }

  void each_pair(const Row& /*row*/, c10::function_ref<void(Value, Value)> body) const override {
    unroll(spans_.other, [&](Value j) { body(across_ * literal(spans_.other) + j, j); });
  }

  Value merge(const LocalArray& lanes, const Row& /*row*/, Combine combine) const override {
    Value merged = lanes[0];
    for (int distance = 1; distance < spans_.across; distance *= 2)
      merged = combine(merged, swap_with_neighbour(merged, literal(distance)));
    return merged;
  }

  Value across() const override { return across_; }

  Value exp(Value x) const override { return call("rough_exp", x); }

  Combine larger() const override {
    return [](Value a, Value b) { return call("rough_maximum", {a, b}); };
  }

  void round(Value /*next*/, Statements steps) override {
    next_loads_ = code().line("");
    steps();
    if (shared_count_ % 2 == 1) barrier();
  }

  void multiply(int most_features, Value /*features*/, Vectors own, Vectors other,
                const LocalArray& pairs) override {
    const int columns = others_ / unit_.columns;
    const int features = static_cast<int>(ceil_div(most_features, others_)) * others_;
    const std::optional<Fragments> kept = keep(own, features);
    const Fragments dots(Fragments::kSum, columns);
    dots.clear();
    for (int first = 0; first < features; first += kSharedFeatures) {
      const int length = std::min(features - first, kSharedFeatures);
      const SharedTile& shared = share(other, first, length);
      const auto add_features = [&](Value k, const Fragments& lefts, Value left) {
        unroll(columns, [&](Value j) {
          const Fragments right(Fragments::kRightFactor, 1);
          right.load(0, shared, j * literal(unit_.columns), k, /*along_k=*/true);
          dots.add_product(j, lefts, left, right, 0);
        });
      };
      if (kept) {
        each_step(length / unit_.depth, [&](Value step) {
          add_features(step * literal(unit_.depth), *kept, step + literal(first / unit_.depth));
        });
        continue;
      }
      loop(0, literal(length), literal(others_), [&](Value begin) {
        const Fragments lefts(Fragments::kLeftFactor, own_steps());
        fetch_own(own, begin + literal(first), lefts, 0);
        each_step(own_steps(),
                  [&](Value step) { add_features(begin + step * literal(unit_.depth), lefts, step); });
      });
    }
    unroll(columns,
           [&](Value j) { dots.store(j, corners_, corner() + j * literal(unit_.columns), pitch()); });
    matmul::subgroup_barrier();
    each_pair({}, [&](Value j, Value pair) { pairs.set(pair, corners_[row_ * literal(pitch()) + j]); });
    matmul::subgroup_barrier();
  }

  void accumulate(const LocalArray& weights, Vectors other) override {
    unroll(spans_.other / unit_.width, [&](Value number) {
      const Value first = number * literal(unit_.width);
      const Pack pack(spans_.dtype);
      unroll(unit_.width, [&](Value lane) { pack.insert(lane, weights[first + lane]); });
      own_shared_.put(row_, across_ * literal(spans_.other) + first, pack);
    });
    const Fragments lefts(Fragments::kLeftFactor, own_steps());
    take_own(lefts, 0);
    for (int first = 0; first < spans_.tile_columns(); first += kSharedFeatures) {
      const int length = std::min(spans_.tile_columns() - first, kSharedFeatures);
      const SharedTile& shared = share(other, first, length);
      each_step(own_steps(), [&](Value step) {
        unroll(length / unit_.columns, [&](Value j) {
          const Fragments right(Fragments::kRightFactor, 1);
          right.load(0, shared, j * literal(unit_.columns), step * literal(unit_.depth), /*along_k=*/false);
          sums_.add_product(j + literal(first / unit_.columns), lefts, step, right, 0);
        });
      });
    }
  }

  void carry(SavedSums& saved) const override { sums_.carry(saved, unit_, corners_, corner(), pitch()); }

  void rescale(const LocalArray& lanes) const override {
    each_own_column([&](Value /*column*/, Value place) { corners_.set(place, lanes[0]); });
    matmul::subgroup_barrier();
    const Fragments factors(Fragments::kSum, 1);
    factors.load(0, corners_, corner(), pitch());
    matmul::subgroup_barrier();
    unroll(sum_count(), [&](Value j) { sums_.scale(j, factors); });
  }

  void each_sum(c10::function_ref<void(Value, Value, Value)> body) const override {
    outside_main_loop([&] {
      // A rolled loop keeps the body in one copy.
      loop(0, literal(sum_count()), [&](Value j) {
        unroll(sum_count(),
               [&](Value held) { when(held == j, [&] { sums_.store(held, corners_, corner(), pitch()); }); });
        matmul::subgroup_barrier();
        each_own_column([&](Value column, Value place) {
          body(row_, j * literal(unit_.columns) + column, corners_[place]);
        });
        matmul::subgroup_barrier();
      });
    });
  }

 private:
  int pitch() const { return others_ + kDotPadding; }
  Value corner() const { return top_ * literal(pitch()); }
  int sum_count() const { return spans_.tile_columns() / unit_.columns; }
  // The left factors that fill the own shelf.
  int own_steps() const { return others_ / unit_.depth; }

  // This thread's share of one matrix in the corner.
  void each_own_column(c10::function_ref<void(Value column, Value place)> body) const {
    const int share = unit_.columns / spans_.across;
    unroll(share, [&](Value j) {
      const Value column = across_ * literal(share) + j;
      body(column, row_ * literal(pitch()) + column);
    });
  }

  // The shelves take turns, so one barrier serves each. The loads start while the shelf before is in use.
  const SharedTile& share(Vectors other, int first, int length) {
    std::optional<TileLoader> loader;
    code().insert_before(next_loads_, [&] {
      loader.emplace(TileLoader::Crew{thread_index(), spans_.threads()}, spans_.dtype, other, others_,
                     literal(first), length);
    });
    const SharedTile& shared = shared_.at(shared_count_++ % 2);
    loader.value().unload([&](Value j, Value feature, const Pack& pack) { shared.put(j, feature, pack); });
    barrier();
    next_loads_ = code().line("");
    return shared;
  }

  void take_own(const Fragments& lefts, Value first) const {
    matmul::subgroup_barrier();
    each_step(own_steps(), [&](Value step) {
      lefts.load(first + step, own_shared_, top_, step * literal(unit_.depth), /*along_k=*/true);
    });
    matmul::subgroup_barrier();
  }

  void fetch_own(Vectors own, Value first_feature, const Fragments& lefts, Value first) const {
    const TileLoader loader(
        {matmul::lane_index(), unit_.threads}, spans_.dtype, [&](Value i) { return own(top_ + i); },
        unit_.rows, first_feature, others_);
    loader.unload(
        [&](Value i, Value feature, const Pack& pack) { own_shared_.put(top_ + i, feature, pack); });
    take_own(lefts, first);
  }

  std::optional<Fragments> keep(Vectors own, int features) {
    std::optional<Fragments> kept;
    if (!spans_.keeps || kept_features_ + features > kMostKeptFeatures) return kept;
    kept_features_ += features;
    code().insert_before(before_sweep_, [&] {
      const Fragments& lefts = kept.emplace(Fragments::kLeftFactor, features / unit_.depth);
      outside_main_loop([&] {
        each_step(features / others_, [&](Value turn) {
          fetch_own(own, turn * literal(others_), lefts, turn * literal(own_steps()));
        });
      });
    });
    return kept;
  }

  Spans spans_;
  matmul::UnitShape unit_;
  int others_;
  Value top_;  // the subgroup's first row
  Value row_;
  Value across_;
  std::array<SharedTile, 2> shared_;
  SharedTile own_shared_;  // for the rows' weights, or as many of their features
  LocalArray corners_;
  Fragments sums_;
  Code::Mark before_sweep_, next_loads_;
  int shared_count_ = 0;
  int kept_features_ = 0;
};

}  // namespace

std::unique_ptr<AttentionMma> unit_tiles(const Spans& spans) {
  matmul::declare_units(matmul::UnitShape(code().capabilities, spans.dtype));
  return std::make_unique<UnitTiles>(spans);
}

}  // namespace torch_vk::attention
