#include "vulkan/base/settings.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "vulkan/base/platform.h"

namespace torch_vk::vulkan {
namespace {

std::string read_variable(const char* variable) {
  const std::string value = in_utf8(environment_variable(variable));
  constexpr auto kPadding = " \t\r\n\"'";
  const size_t first = value.find_first_not_of(kPadding);
  return first == std::string::npos ? "" : value.substr(first, value.find_last_not_of(kPadding) - first + 1);
}

std::string lowercase(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

size_t find_choice(const char* variable, const std::string& word,
                   const std::vector<std::string_view>& choices) {
  const auto found = std::ranges::find(choices, word);
  if (found != choices.end()) return found - choices.begin();
  std::string listed;
  for (const std::string_view choice : choices) listed.append(listed.empty() ? "" : ", ").append(choice);
  throw std::invalid_argument(std::string(variable) + ": unknown value '" + word + "'; choose from " +
                              listed);
}

}  // namespace

size_t choice_setting(const char* variable, std::initializer_list<std::string_view> choices) {
  const std::string word = lowercase(read_variable(variable));
  return word.empty() ? 0 : find_choice(variable, word, choices);
}

bool flag_setting(const char* variable, bool when_unset) {
  if (read_variable(variable).empty()) return when_unset;
  return choice_setting(variable, {"0", "1", "false", "true", "off", "on", "no", "yes"}) % 2 == 1;
}

std::optional<std::filesystem::path> path_setting(const char* variable) {
  const std::string text = read_variable(variable);
  const std::u8string value(text.begin(), text.end());
  if (value.empty()) return std::nullopt;
  return value.starts_with(u8"~/") ? home_folder() / value.substr(2) : std::filesystem::path(value);
}

Features without_disabled(Features features) {
  constexpr std::array<std::pair<std::string_view, bool Features::*>, 11> kNames{{
      {"float64", &Features::float64},
      {"int64", &Features::int64},
      {"float16", &Features::float16},
      {"narrow_storage", &Features::narrow_storage},
      {"subgroups", &Features::subgroups},
      {"float_atomics", &Features::float_atomics},
      {"cooperative_matrix", &Features::cooperative_matrix},
      {"packed_dot", &Features::packed_dot},
      {"unified_memory", &Features::unified_memory},
      {"external_memory", &Features::external_memory},
      {"copy_queue", &Features::copy_queue},
  }};
  std::vector<std::string_view> choices(kNames.size() + 1, "all");
  std::ranges::transform(kNames, choices.begin(), [](const auto& entry) { return entry.first; });

  std::string list = lowercase(read_variable("TORCH_VK_DISABLE"));
  std::ranges::replace_if(list, [](char letter) { return letter == ',' || letter == ';'; }, ' ');
  std::istringstream words(list);
  for (std::string word; words >> word;) {
    const size_t choice = find_choice("TORCH_VK_DISABLE", word, choices);
    if (choice == kNames.size()) {
      features = {};
    } else {
      features.*kNames[choice].second = false;
    }
  }
  features.atomic64 &= features.int64;
  features.packed_dot &= features.float16;
  features.cooperative_matrix &= features.float16 && features.narrow_storage && features.subgroups;
  return features;
}

}  // namespace torch_vk::vulkan
