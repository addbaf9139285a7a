#include "engines/attention/sweep.h"

#include "backend/runtime/allocator.h"
#include "tune/heuristics.h"

namespace torch_vk::attention {
namespace {

using tune::kSweepBlock;

constexpr int kMostRunningLanes = 3;

int64_t length_of(const Problem& problem, Sweep::Side side) {
  return side == Sweep::kQueries ? problem.query.size(2) * problem.group() : problem.key.size(2);
}

// Bounds one workgroup's time, and occupies a GPU when there are few rows, as in decoding. It sets the order
// of sums, so it must not depend on the candidate.
int64_t choose_sweep_length(const Launch& launch, const Spans& spans, const Problem& problem, int64_t rows,
                            int64_t others) {
  const tune::Heuristics& heuristics = tune::heuristics(launch);
  const int64_t budget = launch.capabilities().cuts_long_loops ? 1 << 16 : spans.rolled ? 1 << 19 : 1 << 24;
  const int64_t blocks = problem.key.size(0) * problem.key.size(1) * ceil_div(rows, kSweepBlock);
  const int64_t least = rows <= kSweepBlock && others > heuristics.least_sweep
                            ? heuristics.least_decoding_sweep
                            : heuristics.least_sweep;
  const int64_t length = std::min(std::max(others / ceil_div(heuristics.sweeps_to_fill, blocks), least),
                                  budget / (problem.query.size(3) + problem.value.size(3) + 64) + 1);
  return ceil_div(length, kSweepBlock) * kSweepBlock;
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

Sweep::PerQuery::PerQuery(Sweep& sweep, const Array& numbers) : sweep_(sweep), numbers_(numbers) {
  const Spans& spans = sweep.spans_;
  if (spans.kind == Form::kSolo || !numbers.defined()) return;
  staged_.emplace(LocalArray::kWorkgroup, spans.type,
                  sweep.own_ == kQueries ? spans.tile_rows() : spans.tile_others());
  sweep.own_ == kQueries ? stage() : sweep.per_query_.push_back(this);
}

// A tile's products pass a barrier between this and the reads, and between those and the next tile.
void Sweep::PerQuery::stage() const {
  const bool of_rows = sweep_.own_ == kQueries;
  when(thread_index() < literal(of_rows ? sweep_.spans_.tile_rows() : sweep_.spans_.tile_others()), [&] {
    staged_->set(thread_index(), sweep_.vector({numbers_}, kQueries,
                                               sweep_.number(kQueries, {thread_index()}, thread_index()))[0]);
  });
}

Value Sweep::PerQuery::at(const Row& row, Value other) const {
  if (staged_) return (*staged_)[sweep_.own_ == kQueries ? row.number : other];
  return sweep_.vector({numbers_}, kQueries, sweep_.number(kQueries, row, other))[0];
}

Sweep::Sweep(const char* name, const Problem& problem, const Form& form, Side own, int64_t width)
    : Launch(name, problem.query.device()),
      own_(specialize(own)),
      spans_(*this, form, problem.query.scalar_type(), length_of(problem, own), width),
      dropout_(*this, problem),
      queries_(features(problem.query)),
      keys_(features(problem.key)),
      mask_(reads(problem.mask.defined() ? problem.mask.expand(problem.per_query(problem.key.size(2)))
                                         : problem.mask)),
      scale_(cast_scalar(problem.scale(), spans_.type)),
      reach_(index(problem.causal ? 0 : problem.key.size(2))),
      query_count_(index(length_of(problem, kQueries))),
      grouped_(specialize(form.kind == Form::kSolo || problem.group() > 1)),
      group_(divisor(problem.group())),
      heads_(divisor(problem.key.size(1))),
      samples_(divisor(problem.key.size(0))) {
  const int64_t column_tiles = std::max<int64_t>(ceil_div(width, spans_.tile_columns()), 1);
  const int64_t own_tiles = ceil_div(length_of(problem, own), spans_.tile_rows());
  const int64_t length = length_of(problem, others());
  const int64_t part_length = choose_sweep_length(*this, spans_, problem, length_of(problem, own), length);
  parts_ = std::max<int64_t>(ceil_div(length, part_length), 1);
  column_tiles_ = divisor(column_tiles);
  own_tiles_ = divisor(own_tiles);
  part_length_ = index(part_length);
  will_reach((problem.query.size(2) + problem.key.size(2) + kSweepBlock) * problem.group() + part_length);
  const int64_t steps = ceil_div(std::min(length, part_length), spans_.tile_others()) * spans_.tile_others();
  const Grid grid{
      problem.key.size(0) * problem.key.size(1) * own_tiles * column_tiles * parts_,
      static_cast<uint32_t>(spans_.threads()), 1,
      static_cast<double>(steps) * spans_.step_cost(*this, problem.query.size(3) + problem.value.size(3))};
  legs_ = LoopSegments(*this, grid, steps, spans_.type, spans_.own * (spans_.column + kMostRunningLanes + 1));
  const int64_t sums = grid.groups * spans_.tile_rows() * spans_.tile_columns();
  earlier_runs_ = pointer(
      spans_.in_runs(part_length, length) ? new_tensor(sums, spans_.type, device()) : at::Tensor(), true);
}

Features Sweep::features(const at::Tensor& tensor) {
  Features found{reads(tensor)};
  if (spans_.kind == Form::kSolo) return found;
  const auto digit = [&](int64_t dim) { return IndexDim{tensor.size(dim), tensor.stride(dim)}; };
  const Packing packing = Matrices(tensor, {digit(0), digit(1)}, {digit(2)}, {digit(3)})
                              .packing(static_cast<int>(16 / tensor.itemsize()));
  found.packing = {specialize(packing.possible && !packing.ragged), specialize(packing.aligned)};
  if (spans_.kind == Form::kOnUnits)
    found.most = specialize(static_cast<int>(ceil_div(tensor.size(3), 32) * 32));
  return found;
}

at::Tensor Sweep::share_of(const at::Tensor& result) const {
  if (parts_ == 1) return result.unsqueeze(0);
  return new_tensor({parts_, result.size(0), result.size(1), result.size(2), result.size(3)}, spans_.type,
                    device());
}

void Sweep::run(Keyed<void(const AttentionMma&)> formula) {
  specialize(formula.identity());
  legs_.dispatch(*this, [&] {
    const auto [strip, column_tile] = column_tiles_.divmod(group_index());
    const auto [matrix, own_tile] = own_tiles_.divmod(strip);
    const auto [rest, head] = heads_.divmod(matrix);
    std::tie(part_, sample_) = samples_.divmod(rest);
    head_ = head;
    // Under a causal mask the last queries have the most work, so they start first.
    first_row_ = (own_ == kQueries ? own_tiles_.size - 1 - own_tile : own_tile) * literal(spans_.tile_rows());
    first_column_ = column_tile * literal(spans_.tile_columns());
    per_query_.clear();
    running_lanes_.clear();
    tiles_ = spans_.kind == Form::kOnUnits ? unit_tiles(spans_) : plain_tiles(spans_, legs_, earlier_runs_);
    formula(*tiles_);
  });
}

LocalArray Sweep::new_running_lanes() {
  TORCH_INTERNAL_ASSERT(running_lanes_.size() < kMostRunningLanes);
  return running_lanes_.emplace_back(tiles_->new_lanes());
}

// What a causal mask hides is skipped by blocks of rows that are the same for all candidates.
void Sweep::each_tile(Statements body) {
  const int block = spans_.kind == Form::kSolo ? spans_.tile_rows() : kSweepBlock;
  const Value first_row = first_row_ & literal(-block);
  const Value origin = part_ * part_length_;
  Value begin = origin;
  Value end = minimum(begin + part_length_, count(others()));
  if (own_ == kQueries) {
    end = minimum(end, position_of(first_row + literal(block - 1)) + reach_ + 1);
  } else {
    begin = maximum(begin, ((first_row - reach_) * group_.size) & literal(-spans_.tile_others()));
  }
  std::tie(begin, end) = legs_.share(origin, begin, end);
  const auto carry = [&](SavedSums& saved) {
    tiles_->carry(saved);
    for (const LocalArray& lanes : running_lanes_)
      tiles_->each_row([&](const Row& row) { saved.move(lanes, row.lane); });
  };
  const auto tile = [&](Value first) {
    first_other_ = first;
    tiles_->round(first + literal(spans_.tile_others()), [&] {
      for (const PerQuery* numbers : per_query_) numbers->stage();
      body();
    });
  };
  legs_.carry_through(carry, [&] { loop(begin, end, literal(spans_.tile_others()), tile); });
}

void Sweep::multiply(const Features& of_queries, const Features& of_keys, const LocalArray& pairs) const {
  const bool by_query = own_ == kQueries;  // NOLINT(custom-unkeyed-choice): within the formula
  tiles_->multiply(
      of_keys.most, of_keys.array.size(3),
      [&](Value row) { return vector(by_query ? of_queries : of_keys, own_, first_row_ + row); },
      [&](Value other) { return vector(by_query ? of_keys : of_queries, others(), first_other_ + other); },
      pairs);
}

void Sweep::accumulate(const LocalArray& weights, const Features& of_others) const {
  tiles_->accumulate(
      weights, [&](Value other) { return vector(of_others, others(), first_other_ + other, first_column_); });
}

// The bounds count from the tile, so that a pair adds only the comparison.
Value Sweep::sees(const Row& row, Value other) const {
  const Value own = first_row_ + row.number;
  if (own_ == kQueries) return other < minimum(position_of(own) + reach_ + 1, count(kKeys)) - first_other_;
  return other >= (own - reach_) * group_.size - first_other_ && other < count(kQueries) - first_other_;
}

Value Sweep::score(const Row& row, Value other, Value dot) const {
  Value biased = dot * scale_;
  if (mask_.defined()) {
    const auto existing = [&](Side side) { return minimum(number(side, row, other), count(side) - 1); };
    const Value given = mask_.load(coordinates(kQueries, existing(kQueries), existing(kKeys)));
    biased = biased + convert(given.is_float() ? given : select(given, 0, -kInfinity), spans_.type);
  }
  return select(sees(row, other), biased, -kInfinity);
}

Value Sweep::dropped(const Row& row, Value other, Value weight) const {
  return dropout_.apply(weight, [&] {
    const Values at = coordinates(kQueries, number(kQueries, row, other), number(kKeys, row, other));
    const Array& queries = queries_.array;
    return convert((at[0] * queries.size(1) + at[1]) * queries.size(2) + at[2], c10::kLong) * count(kKeys) +
           at[3];
  });
}

void Sweep::store_for_pair(const Array& matrix, const Row& row, Value other, Value element) const {
  if (!matrix.defined()) return;
  const Value query = number(kQueries, row, other);
  const Value key = number(kKeys, row, other);
  when(first_column_ == 0 && query < count(kQueries) && key < count(kKeys),
       [&] { matrix.store(coordinates(kQueries, query, key), element); });
}

void Sweep::store_sums(const Array& result, Value factor) const {
  tiles_->each_sum([&](Value row, Value column, Value sum) {
    store(result, row, first_column_ + column, factor.defined() ? sum * factor : sum);
  });
}

// Of all the threads and workgroups that share the row, one has column 0.
void Sweep::store_for_row(const Array& result, const Row& row, Value number) const {
  store(result, row.number, first_column_ + tiles_->across(), number);
}

Value Sweep::number(Side side, const Row& row, Value other) const {
  return side == own_ ? first_row_ + row.number : first_other_ + other;
}

Values Sweep::coordinates(Side side, Value number, Value feature) const {
  if (side == kKeys || !grouped_) return {sample_, head_, number, feature};
  const auto [position, member] = group_.divmod(number);
  return {sample_, head_ * group_.size + member, position, feature};
}

Vector Sweep::vector(const Features& features, Side side, Value number, Value first_feature) const {
  const Array& array = features.array;
  const Value start = array.offset(coordinates(side, minimum(number, count(side) - 1), first_feature));
  return {array.pointer(),
          features.packing,
          start,
          array.offset({0, 0, 0, 1}),
          array.size(3) - 1 - first_feature,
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
