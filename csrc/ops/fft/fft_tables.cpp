#include "ops/fft/fft_tables.h"

#include <list>
#include <mutex>
#include <numbers>

namespace torch_vk::fft {
namespace {

constexpr size_t kMostTables = 64;
constexpr size_t kMostTableBytes = 64 << 20;
// One transform needs three, and keeps them whatever their size.
constexpr size_t kLeastTables = 3;

class TableCache {
 public:
  using Key = std::tuple<Table, int64_t, c10::ScalarType, c10::Device>;

  at::Tensor find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(newest_first_, key, &Entry::first);
    if (found == newest_first_.end()) return {};
    newest_first_.splice(newest_first_.begin(), newest_first_, found);
    return found->second;
  }

  void add(const Key& key, const at::Tensor& table) {
    const std::scoped_lock lock(mutex_);
    newest_first_.emplace_front(key, table);
    bytes_ += table.nbytes();
    while (newest_first_.size() > (bytes_ > kMostTableBytes ? kLeastTables : kMostTables)) {
      bytes_ -= newest_first_.back().second.nbytes();
      newest_first_.pop_back();
    }
  }

 private:
  using Entry = std::pair<Key, at::Tensor>;

  std::mutex mutex_;
  std::list<Entry> newest_first_;
  size_t bytes_ = 0;
};

// exp(-2 pi i step / steps). Whole quarter turns are split off in integers, so they are exact.
c10::complex<double> unit_root(int64_t step, int64_t steps) {
  const int64_t quarters = (8 * step + steps) / (2 * steps);
  const long double angle = std::numbers::pi_v<long double> * (4 * step - quarters * steps) / (2 * steps);
  c10::complex<double> root(static_cast<double>(std::cos(angle)), static_cast<double>(-std::sin(angle)));
  for (int64_t turn = 0; turn < quarters; ++turn) root = {root.imag(), -root.real()};
  return root;
}

at::Tensor tabulate(int64_t length, const at::Tensor& like,
                    c10::function_ref<c10::complex<double>(int64_t)> entry) {
  const at::Tensor host = at::empty({length}, c10::kComplexDouble);
  auto* const entries = host.mutable_data_ptr<c10::complex<double>>();
  for (int64_t k = 0; k < length; ++k) entries[k] = entry(k);
  return host.to(like.options());
}

}  // namespace

at::Tensor cached(Table table, int64_t length, const at::Tensor& like, c10::function_ref<at::Tensor()> make) {
  // Never destroyed, since the device may be gone by then.
  static auto* const cache = new TableCache;
  const TableCache::Key key{table, length, like.scalar_type(), like.device()};
  at::Tensor found = cache->find(key);
  if (!found.defined()) {
    found = make();
    cache->add(key, found);
  }
  return found;
}

at::Tensor roots(int64_t length, const at::Tensor& like) {
  return cached(Table::kRoots, length, like,
                [&] { return tabulate(length, like, [&](int64_t k) { return unit_root(k, length); }); });
}

at::Tensor chirp(int64_t length, const at::Tensor& like) {
  return cached(Table::kChirp, length, like, [&] {
    return tabulate(length, like, [&](int64_t k) { return unit_root(k * k % (2 * length), 2 * length); });
  });
}

}  // namespace torch_vk::fft
