#include "engines/ordering/sort.h"

#include "backend/operators/overlap.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "engines/rowwise/team_scratch.h"
#include "tune/heuristics.h"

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

int64_t slot_bytes_for(const at::Tensor& keys) {
  return static_cast<int64_t>(std::max<size_t>(keys.itemsize(), 4) + sizeof(int32_t));
}

// Batcher's bitonic network, on runs of up to `run` keys in workgroup memory. Each key carries its first
// slot, which breaks ties. `from` has no origins if it is the input.
void sort_runs_in_scratch(const char* name, const SortedRows& from, const SortedRows& to, int64_t dim,
                          int64_t run, int64_t wanted, bool descending) {
  const int64_t length = from.keys.dim() == 0 ? 1 : from.keys.size(dim);
  const int64_t slots = std::min<int64_t>(run, std::bit_ceil<uint64_t>(length));
  RowsInScratch rows(name, from.keys, dim);
  const Array row = rows.reads(from.keys, dim);
  const Array earlier_origins = rows.reads(from.origins, dim);
  const Array sorted = rows.writes(to.keys, dim);
  const Array origins = rows.writes(to.origins, dim);
  const Value size = rows.scalar(slots, c10::kInt);
  const Value kept = rows.index(std::min(run, wanted));
  const Order before{rows.scalar(descending, c10::kBool)};
  const int64_t levels = std::bit_width<uint64_t>(slots);
  constexpr int64_t kSlotsOfMember = 4;
  const int64_t steps = slots * levels * levels / (2 * kSlotsOfMember);  // of a bitonic network
  rows.run(ceil_div(length, run), {slots, slot_bytes_for(from.keys), slots / kSlotsOfMember}, steps,
           [&](const TeamScratch& team, Value piece) {
             const TeamScratch::ScratchArray keys = team.new_array(row.pointer().dtype());
             const TeamScratch::ScratchArray places = team.new_array(c10::kInt);
             const Value first = piece * size;
             const Value count = convert(minimum(row.size(0) - first, size), c10::kInt);
             team.each(0, count, [&](Value i) {
               keys.set(i, row.load(first + i));
               places.set(i, i);
             });
             // Each exchange puts the earlier key first, so the slots past the end need none.
             const auto exchange = [&](Value distance, Value partner_bits) {
               team.each(0, size >> 1, [&](Value pair) {
                 const Value low = pair + (pair & -distance);
                 const Value high = low ^ partner_bits;
                 when(high < count, [&] {
                   const Values key{keys[low], keys[high]};
                   const Values place{places[low], places[high]};
                   when(select(place[0] < place[1], before(key[1], key[0]), !before(key[0], key[1])), [&] {
                     keys.set(low, key[1]);
                     keys.set(high, key[0]);
                     places.set(low, place[1]);
                     places.set(high, place[0]);
                   });
                 });
               });
             };
             Variable half(1);
             Variable distance(1);
             loop_while([&] { return half < size; },
                        [&] {
                          exchange(distance, select(distance == half, 2 * distance - 1, distance));
                          half = select(distance == 1, 2 * half, half);
                          distance = select(distance == 1, half, distance >> 1);
                        });
             team.each(0, minimum(count, kept), [&](Value rank) {
               const Value origin = first + places[rank];
               sorted.store({piece * kept + rank}, keys[rank]);
               origins.store({piece * kept + rank},
                             earlier_origins.defined() ? earlier_origins.load(origin) : origin);
             });
           });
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

void sort_rows(const char* name, const at::Tensor& keys, int64_t dim, bool descending,
               const at::Tensor& sorted, const at::Tensor& origins) {
  dim = c10::maybe_wrap_dim(dim, keys.dim());
  if (sorted.numel() == 0) return;
  int64_t length = keys.dim() == 0 ? 1 : keys.size(dim);
  const int64_t wanted = keys.dim() == 0 ? 1 : sorted.size(dim);
  const ScalarType counter = wanted < length && length <= INT32_MAX ? c10::kInt : origins.scalar_type();
  const Launch launch(name, keys.device());
  const bool in_scratch = launch.plans_for_gpu();
  const int64_t first_run =
      in_scratch ? TeamScratch::most_slots(launch, slot_bytes_for(keys)) : tune::kFirstRun;
  const auto room_for_runs_of = [&](int64_t run) {
    c10::DimVector sizes(keys.sizes());
    sizes[dim] = kept_length(length, run, wanted);
    return room_to_sort(keys, sizes, counter);
  };

  // Where few are wanted, sorting the best of each run again shortens a row faster than merging pairs.
  SortedRows from{keys, {}};
  while (in_scratch && length > first_run && wanted * 4 <= first_run) {
    const SortedRows best = room_for_runs_of(first_run);
    sort_runs_in_scratch(name, from, best, dim, first_run, wanted, descending);
    from = best;
    length = best.keys.size(dim);
  }

  int passes = 0;
  while ((first_run << passes) < length) ++passes;
  // The last pass writes the outputs, and so does every second one before it if whole rows are wanted.
  const auto room_for = [&](int pass) -> SortedRows {
    if (pass == passes || (wanted == length && (passes - pass) % 2 == 0)) return {sorted, origins};
    return room_for_runs_of(first_run << pass);
  };
  SortedRows runs = room_for(0);
  from.keys = *apart_from(runs.keys, from.keys);
  if (in_scratch) {
    sort_runs_in_scratch(name, from, runs, dim, first_run, wanted, descending);
  } else {
    sort_short_runs(name, from.keys, runs, dim, wanted, descending);
  }
  for (int pass = 0; pass < passes; ++pass) {
    const int64_t run = first_run << pass;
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
