#include "launch/sort.h"

#include "backend/allocator.h"
#include "launch/map.h"

namespace torch_vk {
namespace {

constexpr int64_t kFirstRun = 32;
constexpr int64_t kMergedPerThread = 16;

// Keys, and where they came from.
struct Pairs {
  at::Tensor keys;
  at::Tensor origins;
};

struct Order {
  Value descending;

  Value operator()(Value a, Value b) const {
    return sorts_before(select(descending, b, a), select(descending, a, b));
  }
};

// Each element finds its place within its run by counting those that go before it.
void sort_short_runs(const char* name, const at::Tensor& keys, const Pairs& to, int64_t dim,
                     bool descending) {
  Map map(name, keys);
  const Value key = map.input(keys);
  const Value own = map.coordinate(dim);
  const Array row = map.reads(keys, dim);
  const Array sorted = map.writes(to.keys, dim);
  const Array origins = map.writes(to.origins, dim);
  const Order before{map.scalar(descending, c10::kBool)};
  map.run(
      [&] {
        const Value first = own & ~(kFirstRun - 1);
        Variable place(first);
        loop(first, minimum(first + kFirstRun, row.size(0)), [&](Value i) {
          const Value other = row.load(i);
          place += select(i < own, !before(key, other), before(other, key));
        });
        sorted.store({place}, key);
        origins.store({place}, own);
      },
      kFirstRun);
}

// Each thread finds by bisection where its share of the output starts in the two runs, and merges from there.
void merge_runs(const char* name, const Pairs& from, const Pairs& to, int64_t dim, int64_t run,
                bool descending) {
  c10::DimVector shape(from.keys.sizes());
  shape[dim] = ceil_div(shape[dim], kMergedPerThread);
  Map map(name, from.keys.device(), shape);
  const Value share = map.coordinate(dim);
  const Array keys = map.reads(from.keys, dim);
  const Array origins = map.reads(from.origins, dim);
  const Array merged_keys = map.writes(to.keys, dim);
  const Array merged_origins = map.writes(to.origins, dim);
  const Divisor pair = map.divisor(2 * run);
  const Order before{map.scalar(descending, c10::kBool)};
  map.will_reach(from.keys.size(dim) + 2 * run);
  map.run(
      [&] {
        const Value begin = share * kMergedPerThread;
        const Value done = pair.divmod(begin).second;
        const Value first = begin - done;
        const Value middle = minimum(first + (pair.size >> 1), keys.size(0));
        const Value end = minimum(first + pair.size, keys.size(0));

        Variable low(maximum(done - (end - middle), 0));
        Variable high(minimum(done, middle - first));
        loop_while([&] { return low < high; },
                   [&] {
                     const Value taken = low + ((high - low) >> 1);
                     const Value too_many =
                         before(keys.load(middle + done - 1 - taken), keys.load(first + taken));
                     high = select(too_many, taken, high);
                     low = select(too_many, low, taken + 1);
                   });

        Variable left(first + low);
        Variable right(middle + done - low);
        loop(begin, minimum(begin + kMergedPerThread, end), [&](Value place) {
          const Value a = keys.load(minimum(left, end - 1));
          const Value b = keys.load(minimum(right, end - 1));
          const Value from_right = left >= middle || (right < end && before(b, a));
          merged_keys.store(place, select(from_right, b, a));
          merged_origins.store(place, origins.load(select(from_right, right, left)));
          left += !from_right;
          right += from_right;
        });
      },
      2 * kMergedPerThread);
}

}  // namespace

Value sorts_before(Value a, Value b) { return a < b || (isnan(b) && !isnan(a)); }

void sort_rows(const char* name, const at::Tensor& keys, int64_t dim, bool descending,
               const at::Tensor& sorted, const at::Tensor& origins) {
  dim = c10::maybe_wrap_dim(dim, keys.dim());
  const int64_t length = keys.dim() == 0 ? 1 : keys.size(dim);
  int passes = 0;
  while ((kFirstRun << passes) < length) ++passes;

  // The passes alternate between the outputs and a spare pair, and end in the outputs.
  std::array<Pairs, 2> pairs{Pairs{sorted, origins}};
  if (passes > 0) {
    pairs[1] = {new_tensor(keys.sizes(), keys.scalar_type(), keys.device()),
                new_tensor(keys.sizes(), origins.scalar_type(), keys.device())};
  }
  sort_short_runs(name, keys.is_alias_of(sorted) ? keys.clone() : keys, pairs[passes % 2], dim, descending);
  for (int64_t run = kFirstRun; passes > 0; run *= 2, --passes) {
    merge_runs(name, pairs[passes % 2], pairs[(passes - 1) % 2], dim, run, descending);
  }
}

}  // namespace torch_vk
