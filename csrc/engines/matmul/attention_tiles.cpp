#include "engines/matmul/attention_tiles.h"

#include <bit>

namespace torch_vk::attention {
namespace {

constexpr int kStagedFeatures = 16;
constexpr int kStagedElements = 1024;
// Tiles are padded by one element for each feature, against bank conflicts.
constexpr int kStagingLength = kStagedElements + 2 * kStagedFeatures;

// For a divisor that is a power of two.
std::pair<Value, Value> split_bits(Value number, int divisor) {
  return {number >> literal(std::countr_zero<unsigned>(divisor)), number & literal(divisor - 1)};
}

}  // namespace

Spans::Spans(Launch& launch, ScalarType type, int64_t rows, int64_t width)
    : type(launch.specialize(type)),
      rolled(launch.emulates(type)),
      across(launch.specialize(launch.plans_for_gpu() ? 8 : 1)) {
  const int span = type == c10::kFloat ? 4 : 2;
  const int columns = width <= 16 ? 16 : width <= 32 ? 32 : width <= 64 || span == 2 || solo() ? 64 : 128;
  own = launch.specialize(solo() || rows <= kThreadsDown ? 1 : span);
  other = solo() ? 8 : span;
  column = launch.specialize(columns / across);
}

Tiles::Tiles(const Spans& spans)
    : spans_(spans),
      down_(split_bits(thread_index(), spans.across).first),
      across_(spans.solo() ? 0 : split_bits(thread_index(), spans.across).second),
      sums_(zeros(spans.own * spans.column)) {
  if (!spans.solo()) staging_.emplace(LocalArray::kWorkgroup, spans.type, kStagingLength);
}

LocalArray Tiles::new_pairs() const { return per_row(spans_.tile_others() + 1); }

LocalArray Tiles::new_lanes() const { return per_row(spans_.across); }

void Tiles::each_row(c10::function_ref<void(Value, Value)> body) const {
  rolled(spans_.own, [&](Value i) { body(row_at(i), lane_at(row_at(i))); });
}

void Tiles::each_pair(Value row, c10::function_ref<void(Value, Value)> body) const {
  rolled(spans_.other, [&](Value j) { body(across_at(j), pair_at(row, across_at(j))); });
}

Value Tiles::merge(const LocalArray& lanes, Value row, Value (*combine)(Value, Value)) const {
  const Value first = place_at(row, spans_.across, 0);
  Variable merged(lanes[first]);
  repeat(spans_.across - 1, [&](Value i) { merged = combine(merged, lanes[first + i + 1]); });
  return merged;
}

void Tiles::barrier() const {
  if (!spans_.solo()) torch_vk::barrier();
}

void Tiles::multiply(Value depth, Vectors own, Vectors other, const LocalArray& pairs) const {
  const LocalArray dots = zeros(spans_.own * spans_.other);
  if (staging_) {
    const auto own_at = [&](Value row, Value k) { return k * literal(spans_.tile_rows() + 1) + row; };
    const auto other_at = [&](Value j, Value k) {
      return own_at(j, literal(kStagedFeatures)) + k * literal(spans_.tile_others() + 1);
    };
    loop(0, depth, literal(kStagedFeatures), [&](Value first) {
      stage(spans_.tile_rows(), kStagedFeatures,
            [&](Value row, Value k) { staging_->set(own_at(row, k), own(row)[first + k]); });
      stage(spans_.tile_others(), kStagedFeatures,
            [&](Value j, Value k) { staging_->set(other_at(j, k), other(j)[first + k]); });
      barrier();
      loop(0, convert(minimum(depth - first, literal(kStagedFeatures)), c10::kInt), [&](Value k) {
        add_outer_product(
            dots, spans_.other, [&](Value i) { return (*staging_)[own_at(row_at(i), k)]; },
            [&](Value j) { return (*staging_)[other_at(across_at(j), k)]; });
      });
      barrier();
    });
  } else {
    const Vector mine = own(down_);
    const Vector theirs = other(0);
    const LocalArray starts(LocalArray::kThread, theirs.start.type(), spans_.other);
    repeat(spans_.other, [&](Value j) { starts.set(j, other(j).start); });
    loop(0, depth, [&](Value k) {
      const Value step = k * theirs.stride;
      add_outer_product(
          dots, spans_.other, [&](Value /*i*/) { return mine[k]; },
          [&](Value j) { return theirs.pointer.load(starts[j] + step); });
    });
  }
  repeat(spans_.own, [&](Value i) {
    repeat(spans_.other, [&](Value j) {
      pairs.set(pair_at(row_at(i), across_at(j)), dots[i * literal(spans_.other) + j]);
    });
  });
}

void Tiles::accumulate(const LocalArray& weights, Vectors other) const {
  const auto add_vector = [&](Value j, Line vector) {
    add_outer_product(sums_, spans_.column, [&](Value i) { return weights[pair_at(row_at(i), j)]; }, vector);
  };
  // A vector that does not exist has no weight, but the one that it repeats could be infinite.
  if (!staging_) {
    return rolled(spans_.other, [&](Value j) {
      const Vector vector = other(j);
      when(vector.exists, [&] { add_vector(j, [&](Value column) { return vector[column]; }); });
    });
  }
  const int width = spans_.tile_columns();
  const int step = std::min(spans_.tile_others(), kStagedElements / width);
  loop(0, literal(spans_.tile_others()), literal(step), [&](Value first) {
    stage(step, width, [&](Value k, Value column) {
      const Vector vector = other(first + k);
      staging_->set(k * literal(width) + column, select(vector.exists, vector[column], 0));
    });
    barrier();
    rolled(step, [&](Value k) {
      add_vector(first + k, [&](Value j) { return (*staging_)[k * literal(width) + across_at(j)]; });
    });
    barrier();
  });
}

void Tiles::rescale(const LocalArray& lanes) const {
  repeat(spans_.own, [&](Value i) {
    const Value factor = lanes[lane_at(row_at(i))];
    repeat(spans_.column, [&](Value j) {
      const Value place = i * literal(spans_.column) + j;
      sums_.set(place, sums_[place] * factor);
    });
  });
}

void Tiles::each_sum(c10::function_ref<void(Value, Value, Value)> body) const {
  // Indexing the sums themselves by a variable would keep them out of registers all along.
  const int count = spans_.own * spans_.column;
  const LocalArray copy(LocalArray::kThread, spans_.type, count);
  repeat(count, [&](Value place) { copy.set(place, sums_[place]); });
  loop(0, literal(count), [&](Value place) {
    const auto [i, j] = split_bits(place, spans_.column);
    body(row_at(i), across_at(j), copy[place]);
  });
}

void Tiles::repeat(int count, c10::function_ref<void(Value)> body) const {
  if (spans_.rolled) return rolled(count, body);
  for (int i = 0; i < count; ++i) body(literal(i));
}

void Tiles::rolled(int count, c10::function_ref<void(Value)> body) const {
  if (count == 1) body(0);
  if (count > 1) loop(0, literal(count), body);
}

LocalArray Tiles::per_row(int count) const {
  return spans_.solo() ? LocalArray(LocalArray::kThread, spans_.type, count)
                       : LocalArray(LocalArray::kWorkgroup, spans_.type, spans_.tile_rows() * count);
}

void Tiles::add_outer_product(const LocalArray& sums, int columns, Line left, Line right) const {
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

LocalArray Tiles::zeros(int count) const {
  const LocalArray numbers(LocalArray::kThread, spans_.type, count);
  repeat(count, [&](Value i) { numbers.set(i, 0); });
  return numbers;
}

// Neighbouring threads take neighbouring features.
void Tiles::stage(int vectors, int features, c10::function_ref<void(Value, Value)> body) const {
  loop(thread_index(), literal(vectors * features), literal(kThreadsDown * spans_.across), [&](Value slot) {
    const auto [vector, feature] = split_bits(slot, features);
    body(vector, feature);
  });
}

}  // namespace torch_vk::attention
