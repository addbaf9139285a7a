#include "ops/nn/attention_sweep.h"

#include "backend/allocator.h"

namespace torch_vk::attention {
namespace {

// Parts begin at multiples of this, as all tiles do.
constexpr int kPartAlignment = 32;

int64_t length_of(const Problem& problem, Sweep::Side side) {
  return side == Sweep::kQueries ? problem.query.size(2) * problem.group() : problem.key.size(2);
}

// Bounds one workgroup's time, and occupies a GPU when there are few tiles, as in decoding.
int64_t choose_sweep_length(const Launch& launch, const Spans& spans, int64_t others, int64_t features,
                            int64_t tiles) {
  const int64_t budget = launch.capabilities().cuts_long_loops ? 1 << 16 : spans.rolled ? 1 << 19 : 1 << 24;
  const int64_t parts_to_fill = launch.plans_for_gpu() ? ceil_div(256, std::max<int64_t>(tiles, 1)) : 1;
  const int64_t length =
      std::min(std::max<int64_t>(ceil_div(others, parts_to_fill), 256), budget / (features + 64) + 1);
  return ceil_div(length, kPartAlignment) * kPartAlignment;
}

}  // namespace

Dropout::Dropout(Launch& launch, const Problem& problem)
    : active_(launch.specialize(problem.dropout > 0)),
      random_(launch, problem.stream),
      probability_(launch.scalar(problem.dropout, c10::kFloat)),
      factor_(launch.scalar(problem.dropout < 1 ? 1 / (1 - problem.dropout) : 0,
                            compute_type(problem.query.scalar_type()))) {}

Value Dropout::apply(Value weight, c10::function_ref<Value()> position) const {
  if (!active_) return weight;
  return weight *
         select(random_.for_element(position()).draw().uniform(c10::kFloat) < probability_, 0, factor_);
}

Sweep::Sweep(const char* name, const Problem& problem, Side own, int64_t width)
    : Launch(name, problem.query.device()),
      own_(specialize(own)),
      spans_(*this, compute_type(problem.query.scalar_type()), length_of(problem, own), width),
      dropout_(*this, problem),
      queries_(reads(problem.query)),
      keys_(reads(problem.key)),
      mask_(reads(problem.mask.defined() ? problem.mask.expand(problem.per_query(problem.key.size(2)))
                                         : problem.mask)),
      scale_(cast_scalar(problem.scale(), spans_.type)),
      reach_(index(problem.causal ? 0 : problem.key.size(2))),
      query_count_(index(length_of(problem, kQueries))),
      group_(divisor(problem.group())),
      heads_(divisor(problem.key.size(1))),
      samples_(divisor(problem.key.size(0))) {
  const int64_t column_tiles = std::max<int64_t>(ceil_div(width, spans_.tile_columns()), 1);
  const int64_t own_tiles = ceil_div(length_of(problem, own), spans_.tile_rows());
  const int64_t tiles = problem.key.size(0) * problem.key.size(1) * own_tiles * column_tiles;
  const int64_t length = length_of(problem, others());
  const int64_t features = problem.query.size(3) + problem.value.size(3);
  const int64_t part_length = choose_sweep_length(*this, spans_, length, features, tiles);
  parts_ = std::max<int64_t>(ceil_div(length, part_length), 1);
  column_tiles_ = divisor(column_tiles);
  own_tiles_ = divisor(own_tiles);
  part_length_ = index(part_length);
  will_reach((problem.query.size(2) + problem.key.size(2)) * problem.group() + part_length);
  const int64_t rounds = ceil_div(std::min(length, part_length), spans_.tile_others());
  grid_ = {tiles * parts_, static_cast<uint32_t>(kThreadsDown * spans_.across),
           static_cast<double>(rounds * (features + 64)) * (spans_.rolled ? 1 : 0.25)};
}

at::Tensor Sweep::share_of(const at::Tensor& result) const {
  if (parts_ == 1) return result.unsqueeze(0);
  return new_tensor({parts_, result.size(0), result.size(1), result.size(2), result.size(3)}, spans_.type,
                    device());
}

void Sweep::run(Keyed<void(const Tiles&)> formula) {
  specialize(formula.identity());
  dispatch(grid_, [&] {
    const auto [strip, column_tile] = column_tiles_.divmod(group_index());
    const auto [matrix, own_tile] = own_tiles_.divmod(strip);
    const auto [rest, head] = heads_.divmod(matrix);
    std::tie(part_, sample_) = samples_.divmod(rest);
    head_ = head;
    first_row_ = own_tile * literal(spans_.tile_rows());
    first_column_ = column_tile * literal(spans_.tile_columns());
    formula(Tiles(spans_));
  });
}

void Sweep::each_tile(Statements body) {
  Value begin = part_ * part_length_;
  Value end = minimum(begin + part_length_, count(others()));
  if (own_ == kQueries) {
    const Value last_position = group_.divmod(first_row_ + literal(spans_.tile_rows() - 1)).first;
    end = minimum(end, last_position + reach_ + 1);
  } else {
    begin = maximum(begin, ((first_row_ - reach_) * group_.size) & literal(-kPartAlignment));
  }
  loop(begin, end, literal(spans_.tile_others()), [&](Value first) {
    first_other_ = first;
    body();
  });
}

void Sweep::multiply(const Tiles& tiles, const Array& of_queries, const Array& of_keys,
                     const LocalArray& pairs) const {
  const bool by_query = own_ == kQueries;
  tiles.multiply(
      of_keys.size(3),
      [&](Value row) { return vector(by_query ? of_queries : of_keys, own_, first_row_ + row); },
      [&](Value other) { return vector(by_query ? of_keys : of_queries, others(), first_other_ + other); },
      pairs);
}

void Sweep::accumulate(const Tiles& tiles, const LocalArray& weights, const Array& of_others) const {
  tiles.accumulate(
      weights, [&](Value other) { return vector(of_others, others(), first_other_ + other, first_column_); });
}

Value Sweep::score(Value row, Value other, Value dot) const {
  const Value query = number(kQueries, row, other);
  const Value key = number(kKeys, row, other);
  const Values at = coordinates(kQueries, query, key);
  const auto biased = [&] {
    if (!mask_.defined()) return dot * scale_;
    const Value given = mask_.load(at);
    return dot * scale_ + convert(given.is_float() ? given : select(given, 0, -kInfinity), spans_.type);
  };
  return value_if(query < count(kQueries) && key < count(kKeys) && key <= at[2] + reach_, biased, -kInfinity);
}

Value Sweep::dropped(Value row, Value other, Value weight) const {
  return dropout_.apply(weight, [&] {
    const Values at = coordinates(kQueries, number(kQueries, row, other), number(kKeys, row, other));
    return convert((at[0] * queries_.size(1) + at[1]) * queries_.size(2) + at[2], c10::kLong) *
               keys_.size(2) +
           at[3];
  });
}

Value Sweep::of_query(const Array& numbers, Value row, Value other) const {
  return vector(numbers, kQueries, number(kQueries, row, other))[0];
}

void Sweep::store_sums(const Tiles& tiles, const Array& result) const {
  tiles.each_sum(
      [&](Value row, Value column, Value sum) { store(result, row, first_column_ + column, sum); });
}

// Of all the threads and workgroups that share the row, one has column 0.
void Sweep::store_for_row(const Tiles& tiles, const Array& result, Value row, Value number) const {
  store(result, row, first_column_ + tiles.across(), number);
}

Value Sweep::number(Side side, Value row, Value other) const {
  return side == own_ ? first_row_ + row : first_other_ + other;
}

Values Sweep::coordinates(Side side, Value number, Value feature) const {
  if (side == kKeys) return {sample_, head_, number, feature};
  const auto [position, member] = group_.divmod(number);
  return {sample_, head_ * group_.size + member, position, feature};
}

Vector Sweep::vector(const Array& array, Side side, Value number, Value first_feature) const {
  const Value start = array.offset(coordinates(side, minimum(number, count(side) - 1), first_feature));
  return {array.pointer(), start, array.offset({0, 0, 0, 1}), array.size(3) - 1 - first_feature,
          number < count(side)};
}

void Sweep::store(const Array& result, Value row, Value column, Value element) const {
  when(first_row_ + row < count(own_) && column < result.size(4), [&] {
    Values at = coordinates(own_, first_row_ + row, column);
    at.insert(at.begin(), part_);
    result.store(at, element);
  });
}

}  // namespace torch_vk::attention
