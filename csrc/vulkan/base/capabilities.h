// What a device can do. Everything above this layer decides by these fields, never by the vendor.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace torch_vk::vulkan {

// In the order of preference.
enum class DeviceType : uint8_t { kDiscrete, kIntegrated, kVirtual, kOther, kSoftware };

// What the driver offers, less what TORCH_VK_DISABLE names.
struct Features {
  bool float64 = false;
  bool int64 = false;
  bool float16 = false;
  bool narrow_storage = false;
  bool subgroups = false;
  bool float_atomics = false;
  bool cooperative_matrix = false;
  bool packed_dot = false;  // adds the products of two pairs of float16 to a float32
  bool unified_memory = false;
  bool external_memory = false;  // processes can share a buffer, by a file descriptor
  bool copy_queue = false;       // a second queue, whose copies run beside the kernels
  bool atomic64 = false;
  bool kernel_statistics = false;
};

// How a kernel gets all 64 bits of a 32-bit product. Mirrored in numeric/wide.glsl.
enum class WideProduct : uint8_t { kBuiltIn, kInInt64, kInHalves };

// What kernels may leave to the driver's own arithmetic.
struct Arithmetic {
  bool float64 = false;
  bool int64 = false;
  bool float16 = false;
  bool exact_divide_32 = false;  // division and square root are correctly rounded
  bool exact_divide_64 = false;
  bool fused_fma_32 = false;
  bool fused_fma_64 = false;
  bool needs_precise = true;  // or the driver would fuse or reorder floats across statements
  WideProduct wide_product = WideProduct::kBuiltIn;
  int shuffle_width = 1;  // so many neighbouring threads can swap values without a barrier
};

// SPIR-V execution modes that the driver accepts at one float width.
struct FloatModes {
  bool keep_special_values = false;
  bool keep_subnormals = false;
  bool round_to_even = false;
};

// The sizes of one cooperative matrix product; zeros where there is none.
struct MatrixShape {
  uint32_t rows = 0;
  uint32_t columns = 0;
  uint32_t depth = 0;
};

// By the factors' type. Sums are float32 or int32. Only for use with Features::cooperative_matrix.
struct MatrixUnits {
  uint32_t subgroup_size = 0;
  bool pinned = false;              // a pipeline may ask for a size
  uint32_t wide_subgroup_size = 0;  // a second one, for tuning to try
  MatrixShape float16, bfloat16, int8;
};

// For tests: hardware that plain GLSL imitates.
enum class StandIn : uint8_t { kNone, kRdna2, kRdna3, kRdna3Rounding, kXe2 };

// When a batch is submitted although nobody waits for it.
struct Batching {
  uint32_t shortest = 32;  // commands, after a wait; lengths then double, to save submissions
  uint32_t longest = 1024;
  double share_of_budget = 0.05;
};

// What keeps a submission from outlasting the driver's patience.
struct Watchdog {
  static constexpr double kSeconds = 0.1;

  double budget = 0;           // simple operations that take a slow device of this class so long
  double most_speedup = 16;    // that timing may show for a kernel, whose time can depend on its data
  uint32_t least_piece = 128;  // workgroups that fill the device
};

struct Capabilities {
  std::string name;
  std::string vendor;
  std::string driver;
  DeviceType type = DeviceType::kOther;
  uint32_t api_version = 0;
  uint32_t driver_version = 0;

  Features features;
  Arithmetic native;  // settled by the self-check when the device starts
  FloatModes modes16, modes32, modes64;
  MatrixUnits matrix_units;
  StandIn stand_in = StandIn::kNone;

  uint64_t total_memory = 0;  // of the heaps that tensors may use
  uint64_t max_allocation = 0;
  uint32_t max_push_bytes = 0;
  uint32_t max_shared_bytes = 0;
  uint32_t max_workgroup_size = 0;
  uint32_t max_groups = 0;
  std::vector<uint32_t> subgroup_sizes;
  bool has_timestamps = false;

  // Set in quirks.cpp.
  Watchdog watchdog;
  bool cheap_precise = true;  // whether `precise` arithmetic runs at full speed
  bool cheap_wide_products = true;
  bool divides_doubles = true;  // false where that fails in ways that the self-check may miss
  bool slow_float64 = false;    // it runs at a sixteenth of float32's rate, or less
  bool cheap_barriers = true;
  bool few_registers = false;  // a thread that holds 64 sums spills
  bool mobile = false;         // few registers, and workgroup memory that is little faster than the cache
  Batching batching;
  uint32_t poll_microseconds = 200;      // before a wait sleeps, since waking outlasts a small kernel
  bool assumes_aligned_vectors = false;  // whatever the kernel says of their alignment
  bool late_timestamps = false;          // they are taken only when a submission ends
  bool cuts_long_loops = false;
  bool timestamps_wait_for_idle = false;  // reading one waits for all later work too
};

}  // namespace torch_vk::vulkan
