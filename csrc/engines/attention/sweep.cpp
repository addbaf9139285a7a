#include "engines/attention/sweep.h"

#include "backend/runtime/allocator.h"
#include "engines/matmul/units.h"
#include "tune/heuristics.h"
#include "tune/validation.h"

namespace torch_vk::attention {
namespace {

using tune::kSweepBlock;

constexpr int kMostRunningLanes = 3;

// Bounds one workgroup's time, and occupies a GPU when there are few rows, as in decoding.
int64_t part_length_of(const Launch& launch, const Problem& problem, const Form& form) {
  // The most multiply-adds for one row in one launch.
  constexpr int64_t kNativeTerms = 1 << 24;
  constexpr int64_t kEmulatedTerms = 1 << 19;
  constexpr int64_t kTermsInShortLoops = 1 << 16;
  constexpr int64_t kTermsInSoftmax = 64;
  const tune::Heuristics& heuristics = tune::heuristics(launch);
  const int64_t budget = launch.capabilities().cuts_long_loops          ? kTermsInShortLoops
                         : launch.emulates(problem.query.scalar_type()) ? kEmulatedTerms
                                                                        : kNativeTerms;
  const int64_t rows = problem.rows();
  const int64_t keys = Route::most_steps(problem);
  const int64_t blocks = problem.key.size(0) * problem.key.size(1) * ceil_div(rows, kSweepBlock);
  const int64_t least = rows <= kSweepBlock && keys > heuristics.least_sweep ? heuristics.least_decoding_sweep
                                                                             : heuristics.least_sweep;
  const int64_t to_fill = rows <= kFewRows ? heuristics.narrow_sweeps_to_fill : heuristics.sweeps_to_fill;
  const int64_t wanted = form.cuts == matmul::Cuts::kAsNeeded ? ceil_div(to_fill, blocks) : 1;
  const int64_t length =
      std::min(std::max(ceil_div(keys, wanted), least),
               budget / (problem.query.size(3) + problem.value.size(3) + kTermsInSoftmax) + 1);
  return ceil_div(length, kSweepBlock) * kSweepBlock;
}

}  // namespace

int64_t parts_of(const Problem& problem, const Form& form) {
  return ceil_div(Route::most_steps(problem),
                  part_length_of(Launch("attention", problem.key.device()), problem, form));
}

at::Tensor shares_of(const Problem& problem, const at::Tensor& result, int64_t parts) {
  const at::Tensor shares =
      parts == 1 ? result.unsqueeze(0)
                 : new_tensor({parts, result.size(0), result.size(1), result.size(2), result.size(3)},
                              compute_type(result.scalar_type()), result.device());
  return problem.sequences ? shares.zero_() : shares;
}

at::Tensor new_pair_matrix(const Problem& problem, ScalarType dtype) {
  const int64_t keys = problem.key.size(2);
  const int64_t pitch = ceil_div(keys, kSweepBlock) * kSweepBlock;
  return new_tensor(problem.per_query(pitch), dtype, problem.key.device()).narrow(3, 0, keys);
}

void Sweep::each(const char* name, const Problem& problem, const Form& form, int64_t width, Scaling& scaling,
                 c10::function_ref<void(Sweep&)> launch) {
  const Launch probe(name, problem.query.device());
  const ScalarType dtype = problem.query.scalar_type();
  const bool scaled = form.kind == Form::kOnUnits && matmul::dtype_on_units(probe, dtype) != dtype;
  Sweep sweep(name, problem, form, width, scaled ? &scaling : nullptr);
  launch(sweep);
  if (!scaled) return;
  const bool staged = !tune::is_switched_off(probe, tune::FastPath::kAttentionTiles);
  Sweep again(name, problem, {staged ? Form::kStaged : Form::kSolo, tune::kAttentionConfigs[0], form.cuts},
              width, &scaling);
  again.name_method("unfit_heads");
  launch(again);
}

Sweep::Sweep(const char* name, const Problem& problem, const Form& form, int64_t width, Scaling* scaling)
    : Launch(name, problem.query.device()),
      spans_(specialize(Spans(*this, form, problem.query.scalar_type(), Route::most_rows(problem), width))),
      scaling_(scaling),
      unfit_(scaling != nullptr ? scaling->unfit(problem.key) : at::Tensor()),
      key_heads_(problem.key.size(1)),
      route_(Route::of(*this, problem, spans_.tile_rows())),
      rule_(problem.rule ? problem.rule.add_to(*this) : nullptr),
      transposed_(specialize(problem.transposed)),
      dropout_(*this, problem),
      queries_(query_features(problem.query)),
      keys_(key_features(problem.key)),
      mask_(reads(problem.mask.defined() ? problem.mask.expand(problem.per_query(problem.key.size(2)))
                                         : problem.mask)),
      unfit_flags_(pointer(unfit_, is_scaled())),
      scale_(cast_scalar(problem.scale(), spans_.type)),
      first_query_(problem.rule ? index(problem.whole().first_query) : Value()),
      key_count_(route_->key_count()),
      heads_(divisor(key_heads_)),
      batches_(divisor(problem.key.size(0) * key_heads_)) {
  if (form.kind == Form::kOnUnits) name_method("attention_on_units");
  const int64_t column_tiles = width == 0 ? 1 : ceil_div(width, spans_.tile_columns());
  const int64_t own_tiles = route_->row_tiles();
  const int64_t length = Route::most_steps(problem);
  const int64_t part_length = part_length_of(*this, problem, form);
  column_tiles_ = divisor(column_tiles);
  own_tiles_ = divisor(own_tiles);
  part_length_ = index(part_length);
  will_reach((problem.whole().queries + length + kSweepBlock) * problem.group() + part_length);
  const int64_t steps = ceil_div(std::min(length, part_length), spans_.tile_others()) * spans_.tile_others();
  const double step_cost = spans_.step_cost(*this, problem.query.size(3) + problem.value.size(3)) +
                           problem.rule.cost * spans_.tile_rows() / spans_.threads();
  const Grid grid{problem.key.size(0) * key_heads_ * own_tiles * column_tiles * ceil_div(length, part_length),
                  static_cast<uint32_t>(spans_.threads()), 1, static_cast<double>(steps) * step_cost};
  segments_ = LoopSegments(*this, grid, steps, spans_.type,
                           spans_.own * (spans_.column + kMostRunningLanes + AttentionMma::kMostRowStates),
                           form.cuts == matmul::Cuts::kShortSegments);
  const int64_t sums = grid.groups * spans_.tile_rows() * spans_.tile_columns();
  earlier_runs_ = pointer(
      spans_.in_runs(part_length, length) ? new_tensor(sums, spans_.type, device()) : at::Tensor(), true);
}

Features Sweep::query_features(const at::Tensor& tensor) {
  if (!is_scaled()) return features(tensor);
  const ScaledVectors scaled(tensor, unfit_);
  return features(scaled.halves, scaled.bounds);
}

Features Sweep::key_features(const at::Tensor& tensor) {
  if (!is_scaled()) return features(tensor);
  const ScaledVectors& scaled = scaling_->of_keys(tensor);
  return features(scaled.halves.narrow(2, 0, tensor.size(2)), scaled.bounds);
}

Features Sweep::features(const at::Tensor& tensor, const at::Tensor& bounds) {
  const Matrices& matrices = matrices_.emplace_back(by_key_head(tensor, key_heads_));
  constexpr int64_t kFeatureStep = 32;
  const int64_t most =
      spans_.kind == Form::kOnUnits ? ceil_div(tensor.size(3), kFeatureStep) * kFeatureStep : 0;
  return {
      {*this, matrices, false},
      spans_.kind == Form::kSolo ? std::nullopt : std::optional(specialize(matmul::FactorLayout(matrices))),
      index(tensor.size(3)),
      specialize(static_cast<int>(most)),
      reads(bounds.defined() ? bounds.flatten(0, 1).flatten(1) : bounds)};
}

void Sweep::run(Keyed<void(const AttentionMma&)> unkeyed) {
  const auto formula = specialize(unkeyed);
  segments_.dispatch(*this, [&] {
    const auto [strip, column_tile] = column_tiles_.divmod(group_index());
    const auto [matrix, own_tile] = own_tiles_.divmod(strip);
    std::tie(part_, batch_) = batches_.divmod(matrix);
    std::tie(sample_, head_) = heads_.divmod(batch_);
    if (unfit_flags_.defined() && !is_scaled()) when(unfit_flags_.load(batch_) == 0, end_thread);
    // Under a causal mask the last queries have the most work, so they start first.
    const Route::Range rows = route_->enter(sample_, head_, own_tiles_.size - 1 - own_tile);
    first_row_ = rows.begin;
    end_row_ = rows.end;
    first_column_ = column_tile * literal(spans_.tile_columns());
    running_lanes_.clear();
    tiles_ = spans_.kind == Form::kOnUnits ? unit_tiles(spans_, is_scaled())
                                           : plain_tiles(spans_, segments_, earlier_runs_);
    formula(*tiles_);
  });
}

LocalArray Sweep::new_running_lanes() {
  TORCH_INTERNAL_ASSERT(running_lanes_.size() < kMostRunningLanes);
  return running_lanes_.emplace_back(tiles_->new_lanes());
}

LocalArray Sweep::read_for_rows(const Array& numbers) const {
  const LocalArray lanes = tiles_->new_lanes();
  tiles_->each_row(
      [&](const Row& row) { lanes.set(row.lane, numbers.load(coordinates(existing_row(row), 0))); });
  return lanes;
}

Value Sweep::read_for_key(const Array& numbers, Value j) const {
  return numbers.load({sample_, head_, existing_key(j), 0});
}

std::pair<Value, Value> Sweep::visible_steps() const {
  const Route::Range steps =
      route_->steps(first_row_, spans_.kind == Form::kSolo ? spans_.tile_rows() : kSweepBlock);
  const Value begin = part_ * part_length_;
  return {steps.begin.defined() ? maximum(begin, steps.begin) : begin,
          minimum(begin + part_length_, steps.end)};
}

void Sweep::each_tile(Statements body) {
  const auto [begin, end] = visible_steps();
  const std::pair<Value, Value> segment = segments_.share(part_ * part_length_, begin, end);
  const auto carry = [&](SavedSums& saved) {
    tiles_->carry(saved);
    for (const LocalArray& lanes : running_lanes_)
      tiles_->each_row([&](const Row& row) { saved.move(lanes, row.lane); });
  };
  const auto tile = [&](Value step) {
    const Route::Tile found = route_->tile(step);
    first_other_ = found.keys.begin;
    end_key_ = found.keys.end;
    tile_is_whole_ = found.whole;
    tiles_->round(step + literal(spans_.tile_others()), body);
  };
  segments_.carry_through(carry,
                          [&] { loop(segment.first, segment.second, literal(spans_.tile_others()), tile); });
}

void Sweep::each_hidden_tile(Statements body) {
  const std::pair<Value, Value> visible = visible_steps();
  const Value tile = literal(spans_.tile_others());
  outside_main_loop([&] {
    loop(maximum(visible.first, (visible.second + tile - 1) & -tile),
         minimum(visible.first + part_length_, key_count_), tile, [&](Value first) {
           first_other_ = first;
           body();
         });
  });
}

void Sweep::each_pair(const Row& row, c10::function_ref<void(Value j, Value pair)> body) const {
  const auto visit = [&](Value j) { body(j, tiles_->pair_at(row, j)); };
  spans_.kind == Form::kSolo || spans_.rolled ? loop(0, literal(spans_.other), visit)
                                              : unroll(spans_.other, visit);
}

void Sweep::multiply(const Features& of_queries, const Features& of_keys, const LocalArray& pairs) const {
  tiles_->multiply({of_queries, batch_, first_row_, end_row_}, keys_in_tile(of_keys), pairs);
}

void Sweep::accumulate(const LocalArray& weights, const Features& of_keys) const {
  tiles_->accumulate(weights, keys_in_tile(of_keys), first_column_);
}

Value Sweep::plain_score(const Row& row, Value j, Value dot) const {
  Value biased = dot * scale_;
  if (mask_.defined()) {
    const Value given = mask_.load(coordinates(existing_row(row), existing_key(j)));
    biased = biased + convert(given.is_float() ? given : select(given, 0, -kInfinity), spans_.type);
  }
  // The bounds count from the thread's first pair, so that each adds only the comparison.
  const Route::Range seen = route_->keys_seen_by(first_row_ + row.number);
  const Value not_past = j < (seen.end.defined() ? minimum(seen.end, end_key_) : end_key_) - first_key();
  return select(seen.begin.defined() ? not_past && j >= seen.begin - first_key() : not_past, biased,
                -kInfinity);
}

// Without a `j`, just those that a row's pairs share.
Values Sweep::rule_arguments(const Row& row, Value j, Value score) const {
  const Values at = coordinates(existing_row(row), j.defined() ? existing_key(j) : j);
  const Value own = at[2] + first_query_;
  return {score, at[0], at[1], transposed_ ? at[3] : own, transposed_ ? own : at[3]};
}

// A bit for each of this thread's pairs.
Value Sweep::pairs_taking_part(const Row& row) const {
  constexpr int kBits = 32;
  constexpr size_t kWanted = kTakesPart;
  const Value count = convert(clamp(end_key_ - first_key(), 0, literal(spans_.other)), c10::kUInt32);
  const Value none = convert(0, c10::kUInt32);
  Variable bits(select(count == 0, none, ~none >> ((kBits - count) & (kBits - 1))));
  when(!tile_is_whole_, [&] {
    rule_->with_shared(rule_arguments(row, {}, {}), kWanted, [&] {
      each_pair(row, [&](Value j, Value /*pair*/) {
        const Value takes_part = (*rule_)(rule_arguments(row, j, {}), kWanted)[0];
        bits = select(takes_part, bits, bits & ~convert(1 << j, c10::kUInt32));
      });
    });
  });
  return bits;
}

void Sweep::each_score(const Row& row, const LocalArray& dots, c10::function_ref<void(const Scored&)> body,
                       UserFormula::Results further) const {
  if (!rule_)
    return each_pair(row, [&](Value j, Value pair) { body({j, pair, plain_score(row, j, dots[pair]), {}}); });
  const Value bits = pairs_taking_part(row);
  std::vector<size_t> wanted = further.vec();  // NOLINT(custom-unkeyed-choice): made within the formula
  wanted.push_back(kScore);
  rule_->with_shared(rule_arguments(row, {}, {}), wanted, [&] {
    each_pair(row, [&](Value j, Value pair) {
      Values results = (*rule_)(rule_arguments(row, j, dots[pair] * scale_), wanted);
      const Value score = convert(results.pop_back_val(), spans_.type);
      body({j, pair, select((bits & convert(1 << j, c10::kUInt32)) != 0, score, -kInfinity), results});
    });
  });
}

// Keys count from the start of their sequence.
Value Sweep::kept(const Row& row) const {
  if (!dropout_.is_active()) return {};
  const Values at = coordinates(first_row_ + row.number, first_key());
  const std::pair<Value, Value> origins = route_->origins();
  if (!transposed_) return dropout_.kept(at[0], at[1], at[2], at[3] - origins.second, spans_.other);
  Variable bits(convert(0, c10::kUInt32));
  loop(0, literal(spans_.other), [&](Value j) {
    const Value drawn = dropout_.kept(at[0], at[1], at[3] + j, at[2] - origins.first, 1);
    bits = bits | (drawn & 1) << convert(j, c10::kUInt32);
  });
  return bits;
}

// A row's last pack reaches into its spare room.
Array Sweep::writes_pairs(const at::Tensor& matrix) {
  if (!matrix.defined()) return writes(matrix);
  c10::DimVector sizes(matrix.sizes());
  sizes.back() = static_cast<int64_t>(vulkan::round_up(sizes.back(), pack_width(matrix.scalar_type())));
  return writes(matrix.as_strided(sizes, matrix.strides()));
}

void Sweep::store_pairs(const Array& matrix, const Row& row,
                        c10::function_ref<Value(Value pair)> number) const {
  if (!matrix.defined()) return;
  const Pointer& pointer = matrix.pointer();
  // NOLINTNEXTLINE(custom-unkeyed-choice): made within the formula
  const int width = std::min(spans_.other, pack_width(pointer.dtype()));
  const Value query = first_row_ + row.number;
  when(query < end_row_, [&] {
    const Value start = matrix.offset(coordinates(query, first_key()));
    unroll(spans_.other / width, [&](Value turn) {
      const Value first = turn * literal(width);
      const Pack pack(pointer);
      pack.fill(width, [&](int lane) { return number(tiles_->pair_at(row, first + literal(lane))); });
      // A pack that starts among the keys ends within the row's room.
      when(first < key_count_ - first_key(), [&] { pointer.store_raw(start + first, width, pack.glsl()); });
    });
  });
}

void Sweep::store_pair(const Array& matrix, const Row& row, Value j, Value number) const {
  const Value query = first_row_ + row.number;
  when(query < end_row_ && j < end_key_ - first_key(),
       [&] { matrix.store(coordinates(query, first_key() + j), number); });
}

void Sweep::store_sums(const Array& result) const {
  tiles_->each_sum([&](Value row, Value column, Value sum, Value doubtful) {
    store(result, row, first_column_ + column, sum, doubtful);
  });
}

// Of all the threads and workgroups that share the row, one has column 0.
void Sweep::store_for_row(const Array& result, const Row& row, Value number) const {
  store(result, row.number, first_column_ + tiles_->across(), number);
}

Values Sweep::coordinates(Value query, Value last) const {
  const auto [position, member] = route_->split(query);
  return {sample_, route_->query_head(head_, member), position, last};
}

void Sweep::store(const Array& result, Value row, Value column, Value element, Value doubtful) const {
  when(first_row_ + row < end_row_ && column < result.size(4), [&] {
    Values at = coordinates(first_row_ + row, column);
    at.insert(at.begin(), part_);
    result.store(at, element);
    if (doubtful.defined()) when(doubtful, [&] { unfit_flags_.atomic_max(batch_, 1); });
  });
}

}  // namespace torch_vk::attention
