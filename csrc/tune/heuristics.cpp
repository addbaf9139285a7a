#include "tune/heuristics.h"

namespace torch_vk::tune {
namespace {

constexpr Heuristics kDiscrete;

// Intel's Arc.
constexpr Heuristics kDiscreteWithFewRegisters{.sum_bytes = 128, .unit_sum_bytes = 256};

// Tiles of 4 x 4 sums beat 8 x 8 on Intel's UHD 620, and ggml turns its large tile off on Apple's GPUs.
constexpr Heuristics kIntegrated{.tiles_to_fill = 32,
                                 .tiles_to_balance = 64,
                                 .sweeps_to_fill = 128,
                                 .narrow_sweeps_to_fill = 256,
                                 .threads_to_fill = 1 << 15,
                                 .sum_bytes = 128,
                                 .unit_sum_bytes = 256,
                                 .trial_work = 1LL << 31};

// 8 x 8 sums spill on Mali.
constexpr Heuristics kMobile{.tiles_to_fill = 8,
                             .tiles_to_balance = 16,
                             .sweeps_to_fill = 32,
                             .narrow_sweeps_to_fill = 64,
                             .threads_to_fill = 1 << 13,
                             .rows_to_fill = 1 << 12,
                             .held_bytes = 128,
                             .sum_bytes = 64,
                             .unit_sum_bytes = 128,
                             .heavy_work = 1 << 26,
                             .trial_work = 1 << 29};

constexpr Heuristics kSoftware{.tiles_to_fill = 4,
                               .tiles_to_balance = 4,
                               .sweeps_to_fill = 1,
                               .narrow_sweeps_to_fill = 1,
                               .most_unrolled_cost = 600,
                               .least_per_thread = 256,
                               .scan_length = 256,
                               .list_team = 1,
                               .list_job_length = 512,
                               .least_split_depth = 0,
                               .least_part = 1024};

// A software renderer that runs a GPU's kernels.
constexpr Heuristics kStandIn{.heavy_work = 1 << 26, .trial_work = 1 << 26};

constexpr Heuristics kAsIfLarge{.least_specialized = 0,
                                .most_scattered = 64,
                                .most_tiny_side = 0,
                                .most_vectors_off_units = 12,
                                .least_thin_depth = 0,
                                .least_thin_matrix = 0,
                                .least_residue_side = 1,
                                .least_native_residue_side = 1,
                                .least_residue_terms = 1,
                                .least_uses_to_turn = 0};

}  // namespace

const Heuristics& heuristics(const Launch& launch) {
  const vulkan::Capabilities& device = launch.capabilities();
  if (!launch.plans_for_gpu()) return kSoftware;
  if (choices().as_if_large) return kAsIfLarge;
  if (device.type == vulkan::DeviceType::kSoftware) return kStandIn;
  if (device.mobile) return kMobile;
  if (device.type != vulkan::DeviceType::kDiscrete) return kIntegrated;
  return device.few_registers ? kDiscreteWithFewRegisters : kDiscrete;
}

}  // namespace torch_vk::tune
