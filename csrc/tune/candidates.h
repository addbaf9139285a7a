// The forms of each kernel that a device may choose among. All of one list add the same terms in the same
// order. An engine takes those that fit, and until they are timed, the first that suits the shape.
#pragma once

#include <array>

namespace torch_vk::tune {

// Threads, or subgroups on matrix units, stand in a grid. Each holds a block of sums, or of matrices.
struct Tiling {
  int down, across;
  int rows, columns;
  int depth;            // of a slice: in terms, or on matrix units in bytes
  int buffers = 1;      // a second one saves a barrier in each round
  bool turned = false;  // on matrix units: a factor that lies across k is turned on its way in
};

constexpr auto kTilings = std::to_array<Tiling>({
    {16, 16, 8, 8, 8},
    {8, 16, 8, 8, 8},
    {16, 16, 4, 4, 16},
    {16, 16, 8, 8, 8, 2},
    {16, 16, 8, 8, 16},
    {8, 16, 4, 8, 16},
    {8, 8, 4, 4, 16},
    {4, 16, 4, 4, 16},
    {8, 8, 2, 2, 8},
});

constexpr auto kUnitTilings = std::to_array<Tiling>({
    {2, 2, 4, 4, 64},
    {2, 2, 4, 4, 64, 1, true},
    {2, 4, 4, 4, 64},
    {2, 2, 2, 4, 64},
    {2, 2, 2, 4, 64, 1, true},
    {2, 2, 2, 2, 128},
    {1, 4, 2, 2, 128},
    {1, 4, 1, 1, 128},
    {2, 2, 1, 1, 64},
});

// A product with a few vectors.
struct GemvConfig {
  int threads;
  int lines;  // that share each load of a vector, where the matrix lies along k
};

constexpr auto kGemvConfigs = std::to_array<GemvConfig>({{128, 4}, {256, 4}, {64, 4}, {128, 2}, {128, 8}});

struct AttentionConfig {
  int rows;     // queries or keys that a workgroup owns; they divide kSweepBlock
  int columns;  // the most of each row's sums that it holds
  bool keeps;   // on matrix units: its own vectors stay in registers
};

constexpr int kSweepBlock = 64;

constexpr auto kAttentionConfigs =
    std::to_array<AttentionConfig>({{32, 128, false}, {64, 128, false}, {32, 64, false}});

constexpr auto kUnitAttentionConfigs =
    std::to_array<AttentionConfig>({{64, 128, true}, {64, 128, false}, {32, 128, true}, {64, 256, false}});

}  // namespace torch_vk::tune
