#include "vulkan/adapter/float_modes.h"

#include <array>

namespace torch_vk::vulkan {
namespace {

// Numbers from the SPIR-V specification.
constexpr size_t kModuleHeaderWords = 5;
constexpr uint32_t kOpExecutionMode = 16;
constexpr uint32_t kOpCapability = 17;

struct Mode {
  bool FloatModes::* offered;
  uint32_t capability;
  uint32_t execution_mode;
};

constexpr std::array<Mode, 3> kModes{{{&FloatModes::keep_subnormals, 4464, 4459},
                                      {&FloatModes::keep_special_values, 4466, 4461},
                                      {&FloatModes::round_to_even, 4467, 4462}}};

constexpr uint32_t instruction(uint32_t opcode, uint32_t words) { return words << 16 | opcode; }

}  // namespace

void add_float_modes(std::vector<uint32_t>& spirv, const Capabilities& capabilities) {
  // Every kernel has one execution mode already: its workgroup size.
  auto place = spirv.begin() + kModuleHeaderWords;
  while ((*place & 0xFFFF) != kOpExecutionMode) place += *place >> 16;
  const uint32_t entry_point = place[1];

  std::vector<uint32_t> declared;
  std::vector<uint32_t> modes;
  for (const Mode& mode : kModes) {
    const size_t before = modes.size();
    for (const auto& [width, offered] :
         {std::pair{16U, capabilities.modes16}, {32U, capabilities.modes32}, {64U, capabilities.modes64}}) {
      if (offered.*mode.offered) {
        modes.insert(modes.end(),
                     {instruction(kOpExecutionMode, 4), entry_point, mode.execution_mode, width});
      }
    }
    if (modes.size() > before)
      declared.insert(declared.end(), {instruction(kOpCapability, 2), mode.capability});
  }
  spirv.insert(place, modes.begin(), modes.end());
  spirv.insert(spirv.begin() + kModuleHeaderWords, declared.begin(), declared.end());
}

}  // namespace torch_vk::vulkan
