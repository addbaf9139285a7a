#include "engines/sort.h"

#include "backend/allocator.h"
#include "backend/overlap.h"
#include "engines/map.h"
#include "tune/numbers.h"

namespace torch_vk {
namespace {

struct Order {
  Value descending;

  Value operator()(Value a, Value b) const {
    return sorts_before(select(descending, b, a), select(descending, a, b));
  }
};

// Between passes a row holds only the first `wanted` of each sorted run, side by side.
int64_t kept_length(int64_t length, int64_t run, int64_t wanted) {
  return length / run * std::min(run, wanted) + std::min(length % run, wanted);
}

// Each element finds its place within its run by counting those that go before it.
void sort_short_runs(const char* name, const at::Tensor& keys, const SortedRows& to, int64_t dim,
                     int64_t wanted, bool descending) {
  Map map(name, keys);
  const Value key = map.input(keys);
  const Value own = map.coordinate(dim);
  const Array row = map.reads(keys, dim);
  const Array sorted = map.writes(to.keys, dim);
  const Array origins = map.writes(to.origins, dim);
  const Value kept = map.index(std::min(tune::kFirstRun, wanted));
  const Order before{map.scalar(descending, c10::kBool)};
  map.run(
      [&] {
        const Value first = own & ~(tune::kFirstRun - 1);
        Variable rank(convert(0, own.type()));
        loop(first, minimum(first + tune::kFirstRun, row.size(0)), [&](Value i) {
          const Value other = row.load(i);
          rank += select(i < own, !before(key, other), before(other, key));
        });
        when(rank < kept, [&] {
          const Value place = first / tune::kFirstRun * kept + rank;
          sorted.store({place}, key);
          origins.store({place}, own);
        });
      },
      tune::kFirstRun);
}

// Each thread finds by bisection where its share of the output starts in the two runs, and merges from there.
// Runs of `run_length` become runs of `merged_length`, which is less than twice that if only a start is
// wanted.
void merge_runs(const char* name, const SortedRows& from, const SortedRows& to, int64_t dim,
                int64_t run_length, int64_t merged_length, bool descending) {
  const int64_t shares_of_pair = ceil_div(merged_length, tune::kMergedPerThread);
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
  const Value kept = map.index(merged_length);
  const Order before{map.scalar(descending, c10::kBool)};
  map.will_reach(from.keys.size(dim) + 2 * run_length);
  map.run(
      [&] {
        const std::pair<Value, Value> pair_and_share = shares.divmod(job);
        const Value first = pair_and_share.first * 2 * run;
        const Value middle = minimum(first + run, keys.size(0));
        const Value end = minimum(middle + run, keys.size(0));
        const Value total = minimum(end - first, kept);
        const Value done = minimum(pair_and_share.second * tune::kMergedPerThread, total);

        const Value from_left =
            bisect(maximum(done - (end - middle), 0), minimum(done, middle - first), [&](Value taken) {
              return !before(keys.load(middle + done - 1 - taken), keys.load(first + taken));
            });
        Variable left(first + from_left);
        Variable right(middle + done - from_left);
        const Value target = pair_and_share.first * kept;
        loop(target + done, target + minimum(done + tune::kMergedPerThread, total), [&](Value place) {
          const Value a = keys.load(minimum(left, middle - 1));
          const Value b = keys.load(minimum(right, end - 1));
          const Value from_right = left >= middle || (right < end && before(b, a));
          merged_keys.store(place, select(from_right, b, a));
          merged_origins.store(place, origins.load(select(from_right, right, left)));
          left += !from_right;
          right += from_right;
        });
      },
      2 * tune::kMergedPerThread);
}

SortedRows room_to_sort(const at::Tensor& keys, c10::IntArrayRef sizes, ScalarType origin_type) {
  return {new_tensor(sizes, keys.scalar_type(), keys.device()),
          new_tensor(sizes, origin_type, keys.device())};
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
  while ((tune::kFirstRun << passes) < length) ++passes;

  // The last pass writes the outputs, and so does every second one before it if whole rows are wanted.
  const auto room_for = [&](int pass) -> SortedRows {
    if (pass == passes || (wanted == length && (passes - pass) % 2 == 0)) return {sorted, origins};
    c10::DimVector sizes(keys.sizes());
    sizes[dim] = kept_length(length, tune::kFirstRun << pass, wanted);
    return room_to_sort(keys, sizes,
                        wanted < length && length <= INT32_MAX ? c10::kInt : origins.scalar_type());
  };
  SortedRows runs = room_for(0);
  sort_short_runs(name, *apart_from(runs.keys, keys), runs, dim, wanted, descending);
  for (int pass = 0; pass < passes; ++pass) {
    const int64_t run = tune::kFirstRun << pass;
    SortedRows merged = room_for(pass + 1);
    merge_runs(name, runs, merged, dim, std::min(run, wanted), std::min(2 * run, wanted), descending);
    runs = std::move(merged);
  }
}

SortedRows sorted_rows(const char* name, const at::Tensor& keys, int64_t dim) {
  SortedRows sorted = room_to_sort(keys, keys.sizes(), c10::kLong);
  sort_rows(name, keys, dim, /*descending=*/false, sorted.keys, sorted.origins);
  return sorted;
}

}  // namespace torch_vk
