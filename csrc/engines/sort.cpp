#include "engines/sort.h"

#include "backend/allocator.h"
#include "engines/map.h"

namespace torch_vk {
namespace {

constexpr int64_t kFirstRun = 32;
constexpr int64_t kMergedPerThread = 16;

struct Order {
  Value descending;

  Value operator()(Value a, Value b) const {
    return sorts_before(select(descending, b, a), select(descending, a, b));
  }
};

// Each element finds its place within its run by counting those that go before it.
void sort_short_runs(const char* name, const at::Tensor& keys, const SortedRows& to, int64_t dim,
                     int64_t wanted, bool descending) {
  Map map(name, keys);
  const Value key = map.input(keys);
  const Value own = map.coordinate(dim);
  const Array row = map.reads(keys, dim);
  const Array sorted = map.writes(to.keys, dim);
  const Array origins = map.writes(to.origins, dim);
  const Value kept = map.index(wanted);
  const Order before{map.scalar(descending, c10::kBool)};
  map.run(
      [&] {
        const Value first = own & ~(kFirstRun - 1);
        Variable place(first);
        loop(first, minimum(first + kFirstRun, row.size(0)), [&](Value i) {
          const Value other = row.load(i);
          place += select(i < own, !before(key, other), before(other, key));
        });
        when(place - first < kept, [&] {
          sorted.store({place}, key);
          origins.store({place}, own);
        });
      },
      kFirstRun);
}

// Each thread finds by bisection where its share of the output starts in the two runs, and merges from there.
// Only the first `wanted` of any run are read or written.
void merge_runs(const char* name, const SortedRows& from, const SortedRows& to, int64_t dim,
                int64_t run_length, int64_t wanted, bool descending) {
  const int64_t shares_of_pair = ceil_div(std::min(2 * run_length, wanted), kMergedPerThread);
  c10::DimVector shape(from.keys.sizes());
  shape[dim] = ceil_div(shape[dim], 2 * run_length) * shares_of_pair;
  Map map(name, from.keys.device(), shape);
  const Value job = map.coordinate(dim);
  const Array keys = map.reads(from.keys, dim);
  const Array origins = map.reads(from.origins, dim);
  const Array merged_keys = map.writes(to.keys, dim);
  const Array merged_origins = map.writes(to.origins, dim);
  const Divisor shares = map.divisor(shares_of_pair);
  const Value run = map.index(run_length);
  const Value kept = map.index(wanted);
  const Order before{map.scalar(descending, c10::kBool)};
  map.will_reach(from.keys.size(dim) + 2 * run_length);
  map.run(
      [&] {
        const std::pair<Value, Value> pair_and_share = shares.divmod(job);
        const Value first = pair_and_share.first * 2 * run;
        const Value middle = minimum(first + run, keys.size(0));
        const Value left_end = first + minimum(middle - first, kept);
        const Value right_end = middle + minimum(keys.size(0) - middle, minimum(run, kept));
        const Value total = minimum(left_end - first + right_end - middle, kept);
        const Value done = minimum(pair_and_share.second * kMergedPerThread, total);

        const Value from_left = bisect(
            maximum(done - (right_end - middle), 0), minimum(done, left_end - first), [&](Value taken) {
              return !before(keys.load(middle + done - 1 - taken), keys.load(first + taken));
            });
        Variable left(first + from_left);
        Variable right(middle + done - from_left);
        loop(first + done, first + minimum(done + kMergedPerThread, total), [&](Value place) {
          const Value a = keys.load(minimum(left, left_end - 1));
          const Value b = keys.load(minimum(right, right_end - 1));
          const Value from_right = left >= left_end || (right < right_end && before(b, a));
          merged_keys.store(place, select(from_right, b, a));
          merged_origins.store(place, origins.load(select(from_right, right, left)));
          left += !from_right;
          right += from_right;
        });
      },
      2 * kMergedPerThread);
}

SortedRows room_to_sort(const at::Tensor& keys, ScalarType origin_type) {
  return {new_tensor(keys.sizes(), keys.scalar_type(), keys.device()),
          new_tensor(keys.sizes(), origin_type, keys.device())};
}

}  // namespace

Value sorts_before(Value a, Value b) { return a < b || (isnan(b) && !isnan(a)); }

Value bisect(Value begin, Value end, c10::function_ref<Value(Value position)> too_early) {
  const ScalarType type = common_type({begin, end});
  Variable low(convert(begin, type));
  Variable high(convert(end, type));
  loop_while([&] { return low < high; },
             [&] {
               const Value middle = low + ((high - low) >> 1);
               const Value go_up = too_early(middle);
               low = select(go_up, middle + 1, low);
               high = select(go_up, high, middle);
             });
  return low;
}

void sort_rows(const char* name, const at::Tensor& keys, int64_t dim, bool descending,
               const at::Tensor& sorted, const at::Tensor& origins) {
  dim = c10::maybe_wrap_dim(dim, keys.dim());
  const int64_t length = keys.dim() == 0 ? 1 : keys.size(dim);
  const int64_t wanted = keys.dim() == 0 ? 1 : sorted.size(dim);
  if (sorted.numel() == 0) return;
  int passes = 0;
  while ((kFirstRun << passes) < length) ++passes;

  // The passes alternate between two places and end in the outputs, which serve as one of the two if they
  // can.
  const SortedRows outputs{sorted, origins};
  const SortedRows odd = passes > 0 ? room_to_sort(keys, origins.scalar_type()) : SortedRows();
  const SortedRows even = passes > 1 && wanted < length ? room_to_sort(keys, origins.scalar_type()) : outputs;
  const auto with_left = [&](int left) -> const SortedRows& {
    return left == 0 ? outputs : left % 2 == 0 ? even : odd;
  };
  sort_short_runs(name, keys.is_alias_of(sorted) ? keys.clone() : keys, with_left(passes), dim, wanted,
                  descending);
  for (int64_t run = kFirstRun; passes > 0; run *= 2, --passes) {
    merge_runs(name, with_left(passes), with_left(passes - 1), dim, run, wanted, descending);
  }
}

SortedRows sorted_rows(const char* name, const at::Tensor& keys, int64_t dim) {
  SortedRows sorted = room_to_sort(keys, c10::kLong);
  sort_rows(name, keys, dim, /*descending=*/false, sorted.keys, sorted.origins);
  return sorted;
}

}  // namespace torch_vk
