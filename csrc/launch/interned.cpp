#include "launch/interned.h"

#include <c10/util/Synchronized.h>

#include <set>
#include <string>

namespace torch_vk {

const char* interned(std::string_view text) {
  static auto* const all = new c10::Synchronized<std::set<std::string>>();
  return all->withLock([&](std::set<std::string>& texts) { return texts.emplace(text).first->c_str(); });
}

}  // namespace torch_vk
