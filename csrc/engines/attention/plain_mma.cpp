// Attention's tiles in ordinary arithmetic. The first candidate needs less than 16 KiB of workgroup memory.
#include "engines/attention/mma.h"

namespace torch_vk::attention {
namespace {

constexpr int kStagedFeatures = 16;
constexpr int kStagedElements = 1024;
// Against bank conflicts. It keeps a thread's neighbouring elements aligned.
constexpr int kStagingPadding = 4;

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

  Value pair_at(const Row& row, Value j) const override { return pair_of(row.number, other_at(j)); }

  Value share_of_sum(const Row& row, const LocalArray& pairs) const override {
    Variable sum(convert(0, spans_.type));
    unrolled_if_staged(spans_.other, [&](Value j) { sum += pairs[pair_at(row, j)]; });
    return sum;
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

  void multiply(const Vectors& own, const Vectors& other, const LocalArray& pairs) override {
    const LocalArray dots = filled(spans_.own * spans_.other, 0);
    solo() ? multiply_from_memory(own, other, dots) : multiply_staged(own, other, dots);
    repeat(spans_.own, [&](Value i) {
      repeat(spans_.other, [&](Value j) {
        pairs.set(pair_of(row_at(i), other_at(j)), dots[i * literal(spans_.other) + j]);
      });
    });
  }

  void accumulate(const LocalArray& weights, const Vectors& other, Value first_feature) override {
    const auto add_vector = [&](Value j, Line vector) {
      add_outer_product(
          sums_, spans_.column, [&](Value i) { return weights[pair_of(row_at(i), j)]; }, vector);
    };
    // A vector that does not exist has no weight, but the one that it repeats could be infinite.
    if (solo()) {
      return rolled(spans_.other, [&](Value j) {
        const Value start = other.start(j);
        const auto element = [&](Value column) {
          return feature_of(other, start, minimum(first_feature + column, other.of.width - 1));
        };
        when(j < other.count - other.first, [&] { add_vector(j, element); });
      });
    }
    const int width = spans_.tile_columns();
    const int step = std::min(spans_.tile_others(), kStagedElements / width);
    const auto fetch = [&](Value first) {
      return other.from(first).fetch(crew(), step, first_feature, width);
    };
    const auto add_step = [&](Value first, const matmul::TileLoader& loader) {
      stage(loader, [&](Value j, Value column) { return j * literal(width) + column; });
      barrier();
      rolled(step, [&](Value k) {
        add_vector(first + k, [&](Value j) { return (*staging_)[k * literal(width) + column_at(j)]; });
      });
      barrier();
    };
    if (spans_.own > 1 || spans_.rolled)
      return loop(0, literal(spans_.tile_others()), literal(step),
                  [&](Value first) { add_step(first, fetch(first)); });
    // With few rows a thread has registers to spare, and little to do but wait for memory.
    std::vector<matmul::TileLoader> loaders;
    for (int first = 0; first < spans_.tile_others(); first += step) loaders.push_back(fetch(literal(first)));
    for (size_t turn = 0; turn < loaders.size(); ++turn) add_step(literal(turn * step), loaders[turn]);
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

  void each_sum(SumVisitor body) const override {
    // Indexing the sums themselves by a variable would keep them out of registers all along.
    const LocalArray copy(LocalArray::kThread, spans_.type, count());
    repeat(count(), [&](Value place) { copy.set(place, total_at(place)); });
    const auto visit = [&](Value place) {
      const auto [i, j] = split_bits(place, spans_.column);
      body(row_at(i), column_at(j), copy[place], {});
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
  Value pair_of(Value row, Value other) const { return place_at(row, spans_.tile_others() + 1, other); }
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
    const LocalArray numbers(LocalArray::kThread, spans_.type, std::max(length, 1));
    repeat(length, [&](Value i) { numbers.set(i, number); });
    return numbers;
  }

  matmul::TileLoader::Crew crew() const { return {thread_index(), spans_.threads()}; }

  static Value feature_of(const Vectors& vectors, Value start, Value feature) {
    return vectors.of.view.pointer().load(start + vectors.of.view.column(feature).offset);
  }

  void stage(const matmul::TileLoader& loader,
             c10::function_ref<Value(Value vector, Value feature)> place) const {
    loader.unload([&](Value vector, Value feature, c10::ArrayRef<Pack> packs) {
      unroll(loader.width(),
             [&](Value lane) { staging_->set(place(vector, feature + lane), packs[0][lane]); });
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

  void multiply_staged(const Vectors& own, const Vectors& other, const LocalArray& dots) const {
    const Value features = other.of.width;
    const auto of_row = [&](Value row, Value k) {
      return k * literal(spans_.tile_rows() + kStagingPadding) + row;
    };
    const auto of_other = [&](Value j, Value k) {
      return of_row(j, literal(kStagedFeatures)) + k * literal(spans_.tile_others() + kStagingPadding);
    };
    const matmul::TileLoader rows = own.fetch(crew(), spans_.tile_rows(), 0, kStagedFeatures);
    const matmul::TileLoader others = other.fetch(crew(), spans_.tile_others(), 0, kStagedFeatures);
    loop(0, features, literal(kStagedFeatures), [&](Value first) {
      stage(rows, of_row);
      stage(others, of_other);
      barrier();
      rows.fetch(first + kStagedFeatures, features);
      others.fetch(first + kStagedFeatures, features);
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

  void multiply_from_memory(const Vectors& own, const Vectors& other, const LocalArray& dots) const {
    const Value mine = own.start(down_);
    const LocalArray starts(LocalArray::kThread, mine.type(), spans_.other);
    repeat(spans_.other, [&](Value j) { starts.set(j, other.start(j)); });
    loop(0, other.of.width, [&](Value k) {
      add_outer_product(
          dots, spans_.other, [&](Value /*i*/) { return feature_of(own, mine, k); },
          [&](Value j) { return feature_of(other, starts[j], k); });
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

std::unique_ptr<AttentionMma> plain_tiles(const Specialized<Spans>& spans, const LoopSegments& segments,
                                          const Pointer& earlier_runs) {
  return std::make_unique<PlainTiles>(spans, segments, earlier_runs);
}

}  // namespace torch_vk::attention
