#include "backend/runtime/table_cache.h"

#include <list>
#include <mutex>

#include "backend/runtime/graph.h"

namespace torch_vk {
namespace {

constexpr size_t kMostTables = 256;
constexpr size_t kMostTableBytes = 64 << 20;
// One operator and its gradient may need this many, and keep them whatever their size.
constexpr size_t kLeastTables = 3;

size_t bytes_of(const Tables& tables) {
  size_t bytes = 0;
  for (const at::Tensor& tensor : tables.tensors) bytes += tensor.nbytes();
  return bytes;
}

class TableCache {
 public:
  using Key = std::tuple<std::string_view, c10::Device, c10::SmallVector<int64_t, 12>>;

  std::optional<Tables> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(newest_first_, key, &Entry::first);
    if (found == newest_first_.end()) return std::nullopt;
    newest_first_.splice(newest_first_.begin(), newest_first_, found);
    return found->second;
  }

  void add(const Key& key, const Tables& tables) {
    const std::scoped_lock lock(mutex_);
    newest_first_.emplace_front(key, tables);
    bytes_ += bytes_of(tables);
    while (newest_first_.size() > (bytes_ > kMostTableBytes ? kLeastTables : kMostTables)) {
      bytes_ -= bytes_of(newest_first_.back().second);
      newest_first_.pop_back();
    }
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    newest_first_.clear();
    bytes_ = 0;
  }

 private:
  using Entry = std::pair<Key, Tables>;

  std::mutex mutex_;
  std::list<Entry> newest_first_;
  size_t bytes_ = 0;
};

// Never destroyed, since the device may be gone by then.
TableCache& table_cache() {
  static auto* const cache = new TableCache;
  return *cache;
}

}  // namespace

Tables cached_tables(std::string_view kind, c10::Device device, c10::IntArrayRef key,
                     c10::function_ref<Tables()> make) {
  const TableCache::Key whole_key{kind, device, {key.begin(), key.end()}};
  if (std::optional<Tables> found = table_cache().find(whole_key)) return *std::move(found);
  const Uncaptured now;
  Tables made = make();
  table_cache().add(whole_key, made);
  return made;
}

void forget_tables() { table_cache().clear(); }

}  // namespace torch_vk
