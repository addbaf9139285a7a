// Attention's tiles on the matrix units, in less than 32 KiB of workgroup memory. Each subgroup owns as many
// rows as a matrix has. Their dot products pass through its own corner of that memory to its threads, which
// weigh them in registers and hand the weights back the same way.
//
// A row's sums count in a unit of its own, which keeps its largest weight near the top of float16's range. A
// change of scale goes into the unit, so the sums themselves are scaled only when a weight outgrows it.
#include "engines/attention/mma.h"
#include "engines/attention/scaled_vectors.h"
#include "engines/matmul/units.h"
#include "expr/code.h"

namespace torch_vk::attention {
namespace {

using matmul::each_step;
using matmul::Fragments;
using matmul::SharedTile;
using matmul::TileLoader;

constexpr int kSharedFeatures = 128;
constexpr int kMostKeptFeatures = 256;
constexpr int kDotPadding = 4;

constexpr double kTop = 1 << kTopExponent;
constexpr double kLeastUnit = 0x1p-110;  // whose reciprocal, times kTop, is finite
constexpr double kNoWeight = 0x1p127;

class UnitTiles final : public AttentionMma {
 public:
  UnitTiles(const Spans& spans, bool scaled)
      : spans_(spans),
        scaled_(scaled),
        unit_(code().capabilities, spans.dtype, spans.wide),
        others_(spans.tile_others()),
        top_(matmul::subgroup_index() * literal(unit_.rows)),
        row_(top_ + split_bits(matmul::lane_index(), spans.across).first),
        across_(split_bits(matmul::lane_index(), spans.across).second),
        shared_{SharedTile(unit_, others_, kSharedFeatures), SharedTile(unit_, others_, kSharedFeatures)},
        own_shared_(unit_, spans.tile_rows(), others_),
        corners_(LocalArray::kWorkgroup, spans.type, spans.tile_rows() * pitch()),
        bounds_(LocalArray::kWorkgroup, spans.type, 2 * others_),
        states_(LocalArray::kThread, spans.type, kMostRowStates),
        sums_(Fragments::kSum, std::max(sum_count(), 1)) {
    sums_.clear();
    states_.set(kRowUnit, 0);
    states_.set(kLeastWeight, kNoWeight);
    before_sweep_ = code().line("");
  }

  LocalArray new_pairs() const override { return {LocalArray::kThread, spans_.type, spans_.other}; }
  LocalArray new_lanes() const override { return {LocalArray::kThread, spans_.type, 1}; }

  void each_row(c10::function_ref<void(const Row&)> body) const override { body({row_, 0}); }

  Value pair_at(const Row& /*row*/, Value j) const override { return j; }

  // The order is that of one tree over the tile, however many threads share the row. The first keeps the sum.
  Value share_of_sum(const Row& /*row*/, const LocalArray& pairs) const override {
    Values terms;
    for (int j = 0; j < spans_.other; ++j) terms.push_back(pairs[literal(j)]);
    for (size_t gap = 1; gap < terms.size(); gap *= 2) {
      for (size_t j = 0; j < terms.size(); j += 2 * gap) terms[j] = terms[j] + terms[j + gap];
    }
    return select(across_ == 0, over_row(terms[0], plus), 0);
  }

  Value merge(const LocalArray& lanes, const Row& /*row*/, Combine combine) const override {
    return over_row(lanes[0], combine);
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

  void multiply(const Vectors& own, const Vectors& other, const LocalArray& pairs) override {
    const int columns = others_ / unit_.columns;
    const int features = static_cast<int>(ceil_div(other.of.most, others_)) * others_;
    const std::optional<Fragments> kept = keep(own, features);
    const Fragments dots(Fragments::kSum, columns);
    dots.clear();
    for (int first = 0; first < features; first += kSharedFeatures) {
      const int length = std::min(features - first, kSharedFeatures);
      const SharedTile& shared = share(other, 0, length, first);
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
           [&](Value j) { dots.store(j, unit_, corners_, corner() + j * literal(unit_.columns), pitch()); });
    matmul::subgroup_barrier();
    Value own_scale;
    if (scaled_) code().insert_before(before_sweep_, [&] { own_scale = own.bound(row_) * (1 / kTop); });
    unroll(spans_.other, [&](Value j) {
      const Value dot = corners_[row_ * literal(pitch()) + other_at(j)];
      pairs.set(j, scaled_ ? dot * own_scale * (bound_of(j) * (1 / kTop)) : dot);
    });
    matmul::subgroup_barrier();
  }

  void accumulate(const LocalArray& weights, const Vectors& other, Value first_feature) override {
    const Fragments lefts(Fragments::kLeftFactor, own_steps());
    for (int first = 0; first < spans_.tile_columns(); first += kSharedFeatures) {
      const int length = std::min(spans_.tile_columns() - first, kSharedFeatures);
      const SharedTile& shared = share(other, first_feature, length, first);
      if (first == 0) hand_back(weights, lefts);
      each_step(own_steps(), [&](Value step) {
        unroll(length / unit_.columns, [&](Value j) {
          const Fragments right(Fragments::kRightFactor, 1);
          right.load(0, shared, j * literal(unit_.columns), step * literal(unit_.depth), /*along_k=*/false);
          sums_.add_product(j + literal(first / unit_.columns), lefts, step, right, 0);
        });
      });
    }
  }

  void carry(SavedSums& saved) const override {
    if (sum_count() == 0) return;
    sums_.carry(saved, unit_, corners_, corner(), pitch());
    unroll(kMostRowStates, [&](Value state) { saved.move(states_, state); });
  }

  void rescale(const LocalArray& lanes) const override {
    states_.set(kRowUnit, states_[kRowUnit] * lanes[0]);
    if (scaled_) {
      const Value least = states_[kLeastWeight];
      states_.set(kLeastWeight, select(lanes[0] == 0 || least == kNoWeight, kNoWeight, least * lanes[0]));
    }
  }

  void each_sum(SumVisitor body) const override {
    // Of the unit: a smaller weight is a subnormal half, which moves a sum by up to 2^-10.
    constexpr double kLeastExactWeight = 0x1p-14 / kTop;
    const Value unit = states_[kRowUnit];
    const Value lossy =
        scaled_ ? over_row(states_[kLeastWeight], minimum) < unit * kLeastExactWeight : Value();
    outside_main_loop([&] {
      // A rolled loop keeps the body in one copy.
      loop(0, literal(sum_count()), [&](Value j) {
        unroll(sum_count(), [&](Value held) {
          when(held == j, [&] { sums_.store(held, unit_, corners_, corner(), pitch()); });
        });
        matmul::subgroup_barrier();
        each_own_column([&](Value column, Value place) {
          const Value sum = corners_[place];
          body(row_, j * literal(unit_.columns) + column,
               sum * literal(1 / (scaled_ ? kTop * kTop : kTop)) * unit,
               scaled_ ? lossy && abs(sum) < 1 : Value());
        });
        matmul::subgroup_barrier();
      });
    });
  }

 private:
  static constexpr int kRowUnit = 0;
  static constexpr int kLeastWeight = 1;  // that is not zero, among this thread's

  Value other_at(Value j) const { return across_ * literal(spans_.other) + j; }
  // Of this thread's j-th other, in the tile that was shared last.
  Value bound_of(Value j) const { return bounds_[other_at(j) + literal((shared_count_ + 1) % 2 * others_)]; }

  Value over_row(Value own, Combine combine) const {
    for (int distance = 1; distance < spans_.across; distance *= 2)
      own = combine(own, swap_with_neighbour(own, literal(distance)));
    return own;
  }

  // Raises the row's unit to hold this weight, with room for twice as much.
  void make_room(Value largest) const {
    const Value unit = states_[kRowUnit];
    const Value outgrown = largest > unit;
    matmul::if_any_lane_needs(outgrown, [&] {
      const Value raised = select(outgrown, 2 * largest, unit);
      const Value ratio = select(outgrown, unit * call("rough_reciprocal", raised), 1);
      each_own_column([&](Value /*column*/, Value place) { corners_.set(place, ratio); });
      matmul::subgroup_barrier();
      const Fragments ratios(Fragments::kSum, 1);
      ratios.load(0, unit_, corners_, corner(), pitch());
      matmul::subgroup_barrier();
      unroll(sum_count(), [&](Value j) { sums_.scale(j, ratios); });
      states_.set(kRowUnit, raised);
    });
  }

  // The weights of scaled vectors take on their bounds.
  void hand_back(const LocalArray& weights, const Fragments& lefts) const {
    Variable largest(kLeastUnit);
    // Doubling the bits drops the sign, and taking one sends zero to the top.
    const auto rank_of = [](Value weight) { return (call(c10::kUInt32, "f32_bits", weight) << 1) - 1; };
    Variable least(rank_of(states_[kLeastWeight]));
    unroll(spans_.other, [&](Value j) {
      if (scaled_) {
        weights.set(j, weights[j] * bound_of(j));
        least = minimum(least, rank_of(weights[j]));
      }
      largest = larger()(largest, abs(weights[j]));
    });
    if (scaled_) states_.set(kLeastWeight, float_from_bits((least + 1) >> 1));
    make_room(over_row(largest, larger()));
    const Value scale = call("rough_reciprocal", states_[kRowUnit]) * kTop;
    unroll(spans_.other / unit_.width, [&](Value number) {
      const Value first = number * literal(unit_.width);
      const Pack pack(spans_.dtype);
      pack.fill(unit_.width, [&](int lane) { return weights[first + literal(lane)] * scale; });
      own_shared_.put(row_, other_at(first), pack);
    });
    take_own(lefts, 0);
  }

  int pitch() const { return others_ + kDotPadding; }
  Value corner() const { return top_ * literal(pitch()); }
  int sum_count() const { return spans_.tile_columns() / unit_.columns; }
  // The left factors that fill the rows' own tile.
  int own_steps() const { return others_ / unit_.depth; }

  // This thread's share of one matrix in the corner.
  void each_own_column(c10::function_ref<void(Value column, Value place)> body) const {
    const int share = unit_.columns / spans_.across;
    unroll(share, [&](Value j) {
      const Value column = across_ * literal(share) + j;
      body(column, row_ * literal(pitch()) + column);
    });
  }

  // The two tiles take turns, so one barrier serves each. The loads start while the one before is in use.
  const SharedTile& share(const Vectors& other, Value first_feature, int length, int skipped) {
    std::optional<TileLoader> loader;
    Value bound;
    code().insert_before(next_loads_, [&] {
      loader.emplace(
          other.fetch({thread_index(), spans_.threads()}, others_, first_feature + literal(skipped), length));
      if (scaled_) bound = other.bound(thread_index() & literal(others_ - 1));
    });
    const int turn = shared_count_++ % 2;
    const SharedTile& shared = shared_.at(turn);
    loader.value().unload(
        [&](Value j, Value feature, c10::ArrayRef<Pack> packs) { shared.put(j, feature, packs[0]); });
    if (scaled_)
      when(thread_index() < literal(others_),
           [&] { bounds_.set(thread_index() + literal(turn * others_), bound); });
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

  void fetch_own(const Vectors& own, Value first_feature, const Fragments& lefts, Value first) const {
    own.from(top_)
        .fetch({matmul::lane_index(), unit_.threads}, unit_.rows, first_feature, others_)
        .unload([&](Value i, Value feature, c10::ArrayRef<Pack> packs) {
          own_shared_.put(top_ + i, feature, packs[0]);
        });
    take_own(lefts, first);
  }

  std::optional<Fragments> keep(const Vectors& own, int features) {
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
  bool scaled_;
  matmul::UnitShape unit_;
  int others_;
  Value top_;  // the subgroup's first row
  Value row_;
  Value across_;
  std::array<SharedTile, 2> shared_;
  SharedTile own_shared_;  // for the rows' weights, or as many of their features
  LocalArray corners_;
  LocalArray bounds_;  // of the vectors in each of the two tiles
  LocalArray states_;
  Fragments sums_;
  Code::Mark before_sweep_, next_loads_;
  int shared_count_ = 0;
  int kept_features_ = 0;
};

}  // namespace

std::unique_ptr<AttentionMma> unit_tiles(const Specialized<Spans>& spans, bool scaled) {
  matmul::declare_units(matmul::UnitShape(code().capabilities, spans.dtype, spans.wide));
  return std::make_unique<UnitTiles>(spans, scaled);
}

}  // namespace torch_vk::attention
