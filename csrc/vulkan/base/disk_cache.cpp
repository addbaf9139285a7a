#include "vulkan/base/disk_cache.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <random>
#include <sstream>

#include "vulkan/base/platform.h"
#include "vulkan/base/settings.h"

namespace torch_vk::vulkan {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 32;

constexpr std::string_view kSignature = "torch-vk cache 1";
constexpr size_t kSealLength = kSignature.size() + kDigestLength;

// An entry is this, then its payload. It covers the name too, so a renamed file is refused.
std::string seal(const std::string& name, std::string_view payload) {
  return std::string(kSignature) + digest(name + std::string(payload));
}

// As an entry or its draft.
bool has_our_name(const fs::path& path) {
  const std::string stem = in_utf8(path.stem());
  return stem.size() == kDigestLength && stem.find_first_not_of("0123456789abcdef") == stem.npos;
}

bool has_our_signature(const fs::path& path) {
  std::string start(kSignature.size(), ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kSignature;
}

}  // namespace

std::string digest(std::string_view text) {
  // From both ends, since one hash has only 64 bits.
  const std::hash<std::string_view> hash;
  const std::string reversed(text.rbegin(), text.rend());
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::hex << std::setfill('0') << std::setw(16) << hash(text) << std::setw(16) << hash(reversed);
  return out.str();
}

const DiskCache& DiskCache::standard() {
  static const DiskCache cache(path_setting("TORCH_VK_CACHE").value_or(user_cache_folder() / "torch-vk") /
                               "torch-vk-kernels");
  return cache;
}

std::optional<std::vector<uint32_t>> DiskCache::load(std::string_view key) const {
  const std::string name = digest(key);
  std::error_code unreadable;  // which makes the size the largest number
  if (!is_private_folder(folder_) || fs::file_size(folder_ / name, unreadable) > most_bytes_)
    return std::nullopt;
  std::ostringstream contents;
  contents << std::ifstream(folder_ / name, std::ios::binary).rdbuf();
  const std::string entry = std::move(contents).str();
  if (entry.size() <= kSealLength) return std::nullopt;
  const std::string_view payload = std::string_view(entry).substr(kSealLength);
  if (!entry.starts_with(seal(name, payload))) return std::nullopt;
  std::vector<uint32_t> words(payload.size() / 4);
  std::memcpy(words.data(), payload.data(), words.size() * 4);
  return words;
}

void DiskCache::store(std::string_view key, const std::vector<uint32_t>& words) const {
  std::error_code ignored;
  if (fs::create_directories(folder_, ignored)) fs::permissions(folder_, fs::perms::owner_all, ignored);
  if (!is_private_folder(folder_)) return;
  const std::string name = digest(key);
  const std::string_view payload(reinterpret_cast<const char*>(words.data()), words.size() * 4);
  // Renamed into place, so that other processes never see half an entry.
  const fs::path draft = folder_ / (name + "." + std::to_string(std::random_device()()));
  std::ofstream file(draft, std::ios::binary);
  fs::permissions(draft, fs::perms::owner_read | fs::perms::owner_write, ignored);
  file << seal(name, payload) << payload;
  file.close();
  if (file) fs::rename(draft, folder_ / name, ignored);
  fs::remove(draft, ignored);
  untrimmed_ += payload.size();
  if (untrimmed_ > most_bytes_ / 8) trim();
}

// Removes the oldest entries, until there is room for all that can be stored before the next trim.
void DiskCache::trim() const {
  untrimmed_ = 0;
  std::error_code ignored;
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> entries;
  uint64_t total = 0;
  for (fs::directory_iterator file(folder_, ignored), end; file != end; file.increment(ignored)) {
    if (!has_our_name(file->path()) || !fs::is_regular_file(file->symlink_status(ignored))) continue;
    const uint64_t size = file->file_size(ignored);
    if (ignored) continue;
    total += size;
    entries.emplace_back(file->last_write_time(ignored), size, file->path());
  }
  const uint64_t most_kept = most_bytes_ / 4 * 3;
  if (total <= most_kept) return;
  std::ranges::sort(entries, std::greater());
  uint64_t kept = 0;
  for (const auto& [time, size, path] : entries) {
    if (!has_our_signature(path)) continue;
    kept += size;
    if (kept > most_kept) fs::remove(path, ignored);
  }
}

}  // namespace torch_vk::vulkan
