// The forms of each kernel that a device may choose among. All of one list add the same terms in the same
// order. An engine takes those that fit, and until they are timed, the first that suits the shape.
#pragma once

#include <array>

#include "launch/keyed.h"

namespace torch_vk::tune {

// Threads, or subgroups on matrix units, stand in a grid. Each holds a block of sums, or of matrices.
struct Tiling {
  std::array<int, 2> grid;   // down, and across
  std::array<int, 2> block;  // likewise
  int depth;                 // of a slice: in words or larger elements, or on matrix units in bytes
  int buffers = 1;           // a second one saves a barrier in each round
  // The rest is for matrix units.
  Flag turned = 0;      // a factor that lies across k is transposed on its way in
  Flag wide = 0;        // subgroups have the device's larger size
  Flag prefetches = 1;  // registers hold the next slice, and the factors of all steps of this one
};

constexpr auto kTilings = std::to_array<Tiling>({
    {.grid = {16, 16}, .block = {8, 8}, .depth = 8},
    {.grid = {8, 16}, .block = {8, 8}, .depth = 8},
    {.grid = {16, 16}, .block = {4, 4}, .depth = 16},
    {.grid = {16, 16}, .block = {8, 8}, .depth = 8, .buffers = 2},
    {.grid = {16, 16}, .block = {8, 8}, .depth = 16},
    {.grid = {8, 16}, .block = {4, 8}, .depth = 16},
    {.grid = {8, 8}, .block = {4, 4}, .depth = 16},
    {.grid = {4, 16}, .block = {4, 4}, .depth = 16},
    {.grid = {16, 16}, .block = {2, 4}, .depth = 8},
    {.grid = {8, 8}, .block = {2, 2}, .depth = 8},
});

constexpr auto kUnitTilings = std::to_array<Tiling>({
    {.grid = {2, 2}, .block = {4, 4}, .depth = 64},
    {.grid = {2, 2}, .block = {4, 4}, .depth = 64, .wide = true},
    {.grid = {2, 2}, .block = {4, 4}, .depth = 64, .turned = true},
    {.grid = {2, 4}, .block = {4, 4}, .depth = 64},
    {.grid = {2, 2}, .block = {2, 4}, .depth = 64},
    {.grid = {2, 2}, .block = {2, 4}, .depth = 64, .turned = true},
    {.grid = {2, 2}, .block = {2, 2}, .depth = 128},
    {.grid = {2, 2}, .block = {2, 2}, .depth = 128, .wide = true},
    {.grid = {1, 4}, .block = {2, 2}, .depth = 128},
    {.grid = {1, 4}, .block = {1, 1}, .depth = 128},
    {.grid = {2, 2}, .block = {1, 1}, .depth = 64},
});

// For Intel's Xe2. A subgroup has 128 registers, 8 x 16 sums take eight, and its compiler holds them twice.
constexpr auto kNarrowUnitTilings = std::to_array<Tiling>({
    {.grid = {4, 4}, .block = {2, 2}, .depth = 128, .prefetches = false},
    {.grid = {4, 4}, .block = {2, 2}, .depth = 128, .turned = true, .prefetches = false},
    {.grid = {4, 4}, .block = {2, 1}, .depth = 128, .prefetches = false},
    {.grid = {4, 4}, .block = {2, 2}, .depth = 64},
    {.grid = {2, 4}, .block = {2, 1}, .depth = 64},
    {.grid = {2, 4}, .block = {1, 1}, .depth = 64},
});

// A product with a few vectors.
struct GemvConfig {
  int threads;
  int lines;  // that share each load of a vector, where the matrix lies along k
};

constexpr auto kGemvConfigs = std::to_array<GemvConfig>({
    {.threads = 128, .lines = 4},
    {.threads = 256, .lines = 4},
    {.threads = 64, .lines = 4},
    {.threads = 128, .lines = 2},
    {.threads = 128, .lines = 8},
});

struct AttentionConfig {
  int rows;            // queries that a workgroup owns; they divide kSweepBlock
  int columns;         // the most of each row's sums that it holds
  bool keeps = false;  // on matrix units: its queries stay in registers
  bool wide = false;   // there too: subgroups have the device's larger size
  int keys = 32;       // there too: of a tile, which is the same throughout a list
};

constexpr int kSweepBlock = 64;

constexpr auto kAttentionConfigs = std::to_array<AttentionConfig>({
    {.rows = 32, .columns = 128},
    {.rows = 64, .columns = 128},
    {.rows = 32, .columns = 64},
});

constexpr auto kUnitAttentionConfigs = std::to_array<AttentionConfig>({
    {.rows = 64, .columns = 128, .keeps = true},
    {.rows = 64, .columns = 128, .keeps = true, .wide = true},
    {.rows = 64, .columns = 128},
    {.rows = 32, .columns = 128, .keeps = true},
    {.rows = 64, .columns = 256},
});

constexpr auto kNarrowUnitAttentionConfigs = std::to_array<AttentionConfig>({
    {.rows = 64, .columns = 64},
    {.rows = 32, .columns = 64},
    {.rows = 64, .columns = 64, .keeps = true},
});

// For those with a mask, dropout or wide heads, which would spill.
constexpr auto kLeanUnitAttentionConfigs = std::to_array<AttentionConfig>({
    {.rows = 64, .columns = 64, .keys = 16},
    {.rows = 32, .columns = 64, .keys = 16},
    {.rows = 64, .columns = 64, .keeps = true, .keys = 16},
});

}  // namespace torch_vk::tune
