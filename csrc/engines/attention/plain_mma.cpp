// Attention's tiles in ordinary arithmetic. The first candidate needs less than 16 KiB of workgroup memory.
#include <bit>

#include "engines/attention/mma.h"
#include "engines/matmul/product.h"

namespace torch_vk::attention {
namespace {

constexpr int kStagedFeatures = 16;
constexpr int kStagedElements = 1024;
// Against bank conflicts. It keeps a thread's neighbouring elements aligned.
constexpr int kStagingPadding = 4;

// For a divisor that is a power of two.
std::pair<Value, Value> split_bits(Value number, int divisor) {
  return {number >> literal(std::countr_zero<unsigned>(divisor)), number & literal(divisor - 1)};
}

class PlainTiles final : public AttentionMma {
 public:
  PlainTiles(const Spans& spans, const LoopSegments& segments, const Pointer& earlier_runs)
      : spans_(spans),
        down_(split_bits(thread_index(), spans.across).first),
        across_(solo() ? 0 : split_bits(thread_index(), spans.across).second),
        sums_(filled(count(), 0)),
        earlier_factors_(filled(spans.own, 1)) {
    const int pitches = spans.tile_rows() + spans.tile_others() + 2 * kStagingPadding;
    if (!solo())
      staging_.emplace(LocalArray::kWorkgroup, spans.type,
                       std::max(kStagedElements, kStagedFeatures * pitches));
    if (!earlier_runs.defined()) return;
    earlier_runs_ =
        earlier_runs.advanced(group_index() * literal(count() * spans.threads()) + thread_index());
    segments.in_first([&] {
      loop(0, literal(count()),
           [&](Value place) { earlier_runs_.store(place * literal(spans.threads()), 0); });
    });
  }

  LocalArray new_pairs() const override { return per_row(spans_.tile_others() + 1); }
  LocalArray new_lanes() const override { return per_row(spans_.across); }

  void each_row(c10::function_ref<void(const Row&)> body) const override {
    rolled(spans_.own, [&](Value i) { body({row_at(i), lane_at(row_at(i))}); });
  }

  void each_pair(const Row& row, c10::function_ref<void(Value, Value)> body) const override {
    unrolled_if_staged(spans_.other, [&](Value j) { body(other_at(j), pair_at(row.number, other_at(j))); });
  }

  Value merge(const LocalArray& lanes, const Row& row, Combine combine) const override {
    const Value first = place_at(row.number, spans_.across, 0);
    Variable merged(lanes[first]);
    repeat(spans_.across - 1, [&](Value i) { merged = combine(merged, lanes[first + i + 1]); });
    return merged;
  }

  void share_lanes() const override {
    if (!solo()) barrier();
  }

  Value across() const override { return across_; }

  void round(Value next, Statements steps) override {
    steps();
    if (earlier_runs_.defined())
      when((next & literal(matmul::kRunLength - 1)) == 0, [&] { outside_main_loop([&] { end_run(); }); });
  }

  void multiply(int /*most_features*/, Value features, Vectors own, Vectors other,
                const LocalArray& pairs) override {
    const LocalArray dots = filled(spans_.own * spans_.other, 0);
    solo() ? multiply_from_memory(features, own, other, dots) : multiply_staged(features, own, other, dots);
    repeat(spans_.own, [&](Value i) {
      repeat(spans_.other, [&](Value j) {
        pairs.set(pair_at(row_at(i), other_at(j)), dots[i * literal(spans_.other) + j]);
      });
    });
  }

  void accumulate(const LocalArray& weights, Vectors other) override {
    const auto add_vector = [&](Value j, Line vector) {
      add_outer_product(
          sums_, spans_.column, [&](Value i) { return weights[pair_at(row_at(i), j)]; }, vector);
    };
    // A vector that does not exist has no weight, but the one that it repeats could be infinite.
    if (solo()) {
      return rolled(spans_.other, [&](Value j) {
        const Vector vector = other(j);
        when(vector.exists, [&] { add_vector(j, [&](Value column) { return vector[column]; }); });
      });
    }
    const int width = spans_.tile_columns();
    const int step = std::min(spans_.tile_others(), kStagedElements / width);
    loop(0, literal(spans_.tile_others()), literal(step), [&](Value first) {
      stage(loader([&](Value j) { return other(first + j); }, step, 0, width),
            [&](Value j, Value column) { return j * literal(width) + column; });
      barrier();
      rolled(step, [&](Value k) {
        add_vector(first + k, [&](Value j) { return (*staging_)[k * literal(width) + column_at(j)]; });
      });
      barrier();
    });
  }

  void carry(SavedSums& saved) const override {
    repeat(count(), [&](Value place) { saved.move(sums_, place); });
    repeat(spans_.own, [&](Value i) { saved.move(earlier_factors_, i); });
  }

  void rescale(const LocalArray& lanes) const override {
    repeat(spans_.own, [&](Value i) {
      const Value factor = lanes[lane_at(row_at(i))];
      if (earlier_runs_.defined()) earlier_factors_.set(i, earlier_factors_[i] * factor);
      repeat(spans_.column, [&](Value j) {
        const Value place = i * literal(spans_.column) + j;
        sums_.set(place, sums_[place] * factor);
      });
    });
  }

  void each_sum(c10::function_ref<void(Value, Value, Value)> body) const override {
    // Indexing the sums themselves by a variable would keep them out of registers all along.
    const LocalArray copy(LocalArray::kThread, spans_.type, count());
    repeat(count(), [&](Value place) { copy.set(place, total_at(place)); });
    const auto visit = [&](Value place) {
      const auto [i, j] = split_bits(place, spans_.column);
      body(row_at(i), column_at(j), copy[place]);
    };
    outside_main_loop([&] { unrolled_if_staged(count(), visit); });
  }

 private:
  using Line = c10::function_ref<Value(Value)>;  // by the thread's own count of its rows, or columns

  bool solo() const { return spans_.kind == Form::kSolo; }
  int count() const { return spans_.own * spans_.column; }

  // A thread's lines come in runs of neighbours, which it reads in one access.
  Value row_at(Value i) const { return down_ * literal(spans_.own) + i; }
  Value other_at(Value j) const { return across_ * literal(spans_.other) + j; }
  Value column_at(Value j) const {
    const int run = std::min(spans_.column, 4);
    return solo() ? j
                  : across_ * literal(run) +
                        ((j & literal(-run)) * literal(spans_.across) + (j & literal(run - 1)));
  }

  Value place_at(Value row, int length, Value position) const {
    return solo() ? position : row * literal(length) + position;
  }
  Value pair_at(Value row, Value other) const { return place_at(row, spans_.tile_others() + 1, other); }
  Value lane_at(Value row) const { return place_at(row, spans_.across, across_); }

  static void rolled(int count, c10::function_ref<void(Value)> body) {
    if (count == 1) body(0);
    if (count > 1) loop(0, literal(count), body);
  }

  void repeat(int count, c10::function_ref<void(Value)> body) const {
    if (spans_.rolled) return rolled(count, body);
    for (int i = 0; i < count; ++i) body(literal(i));
  }

  void unrolled_if_staged(int count, c10::function_ref<void(Value)> body) const {
    solo() || spans_.rolled ? rolled(count, body) : unroll(count, body);
  }

  LocalArray per_row(int length) const {
    return solo() ? LocalArray(LocalArray::kThread, spans_.type, length)
                  : LocalArray(LocalArray::kWorkgroup, spans_.type, spans_.tile_rows() * length);
  }

  LocalArray filled(int length, Value number) const {
    const LocalArray numbers(LocalArray::kThread, spans_.type, length);
    repeat(length, [&](Value i) { numbers.set(i, number); });
    return numbers;
  }

  TileLoader loader(Vectors vectors, int count, Value first_feature, int features) const {
    return {{thread_index(), spans_.threads()}, spans_.dtype, vectors, count, first_feature, features};
  }

  void stage(const TileLoader& loader, c10::function_ref<Value(Value vector, Value feature)> place) const {
    loader.unload([&](Value vector, Value feature, const Pack& pack) {
      unroll(loader.width(), [&](Value lane) { staging_->set(place(vector, feature + lane), pack[lane]); });
    });
  }

  void add_outer_product(const LocalArray& sums, int columns, Line left, Line right) const {
    const LocalArray lefts(LocalArray::kThread, spans_.type, spans_.own);
    repeat(spans_.own, [&](Value i) { lefts.set(i, left(i)); });
    repeat(columns, [&](Value j) {
      const Value factor = right(j);
      repeat(spans_.own, [&](Value i) {
        const Value place = i * literal(columns) + j;
        sums.set(place, multiply_add(lefts[i], factor, sums[place]));
      });
    });
  }

  void multiply_staged(Value features, Vectors own, Vectors other, const LocalArray& dots) const {
    const auto of_row = [&](Value row, Value k) {
      return k * literal(spans_.tile_rows() + kStagingPadding) + row;
    };
    const auto of_other = [&](Value j, Value k) {
      return of_row(j, literal(kStagedFeatures)) + k * literal(spans_.tile_others() + kStagingPadding);
    };
    loop(0, features, literal(kStagedFeatures), [&](Value first) {
      const TileLoader rows = loader(own, spans_.tile_rows(), first, kStagedFeatures);
      const TileLoader others = loader(other, spans_.tile_others(), first, kStagedFeatures);
      stage(rows, of_row);
      stage(others, of_other);
      barrier();
      const auto add_feature = [&](Value k) {
        add_outer_product(
            dots, spans_.other, [&](Value i) { return (*staging_)[of_row(row_at(i), k)]; },
            [&](Value j) { return (*staging_)[of_other(other_at(j), k)]; });
      };
      spans_.rolled
          ? loop(0, convert(minimum(features - first, literal(kStagedFeatures)), c10::kInt), add_feature)
          : unroll(kStagedFeatures, add_feature);
      barrier();
    });
  }

  void multiply_from_memory(Value features, Vectors own, Vectors other, const LocalArray& dots) const {
    const Vector mine = own(down_);
    const Vector theirs = other(0);
    const LocalArray starts(LocalArray::kThread, theirs.start.type(), spans_.other);
    repeat(spans_.other, [&](Value j) { starts.set(j, other(j).start); });
    loop(0, features, [&](Value k) {
      const Value step = k * theirs.stride;
      add_outer_product(
          dots, spans_.other, [&](Value /*i*/) { return mine[k]; },
          [&](Value j) { return theirs.pointer.load(starts[j] + step); });
    });
  }

  Value total_at(Value place) const {
    if (!earlier_runs_.defined()) return sums_[place];
    const Value factor = earlier_factors_[split_bits(place, spans_.column).first];
    return multiply_add(earlier_runs_.load(place * literal(spans_.threads())), factor, sums_[place]);
  }

  // The total of the runs so far waits in memory, since more registers would halve the occupancy.
  void end_run() const {
    unroll(count(), [&](Value place) {
      earlier_runs_.store(place * literal(spans_.threads()), total_at(place));
      sums_.set(place, 0);
    });
    repeat(spans_.own, [&](Value i) { earlier_factors_.set(i, 1); });
  }

  Spans spans_;
  Value down_;
  Value across_;
  LocalArray sums_;
  LocalArray earlier_factors_;  // for each row: what the earlier runs have yet to be scaled by
  Pointer earlier_runs_;
  std::optional<LocalArray> staging_;
};

}  // namespace

std::unique_ptr<AttentionMma> plain_tiles(const Spans& spans, const LoopSegments& segments,
                                          const Pointer& earlier_runs) {
  return std::make_unique<PlainTiles>(spans, segments, earlier_runs);
}

}  // namespace torch_vk::attention
