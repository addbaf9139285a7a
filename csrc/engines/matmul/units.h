// The device's matrix units, within a kernel. A subgroup holds each matrix, and which of its threads holds
// which element is the driver's secret, so elements come and go through workgroup memory.
#pragma once

#include "engines/core/loop_segments.h"
#include "expr/logging.h"

namespace torch_vk::matmul {

// One product: rows x depth by depth x columns.
struct UnitShape {
  // Zeros if the device has no units for this dtype, or none that these kernels can use. `wide` asks for
  // its second size of subgroup.
  UnitShape(const vulkan::Capabilities& device, ScalarType dtype, bool wide = false);

  // Such a subgroup's threads share few registers.
  static constexpr int kNarrowSubgroup = 16;
  bool is_narrow() const { return threads == kNarrowSubgroup; }

  ScalarType dtype;
  int rows = 0, columns = 0, depth = 0;
  int threads = 0;  // of a subgroup
  int width = 0;    // of the packs that a SharedTile holds
};

// What the units multiply in place of this dtype: itself, float16 for bfloat16, or nothing.
std::optional<ScalarType> dtype_on_units(const Launch& launch, ScalarType dtype);

inline bool has_narrow_units(const Launch& launch) {
  return UnitShape(launch.capabilities(), c10::kHalf).is_narrow();
}

// Rows of a factor in workgroup memory, as raw packs.
class SharedTile {
 public:
  SharedTile(const UnitShape& shape, int rows, int length);
  static int bytes(const UnitShape& shape, int rows, int length);

  // `position` counts elements along the row, and is a multiple of what is put there.
  void put(Value row, Value position, const Pack& pack) const;
  void put_word(Value row, Value position, const Pack& pack) const;

 private:
  friend class Fragments;
  Value slot(Value row, Value position) const;
  int words_in_slot() const;
  // The log counts its words.
  SharedName in_words() const { return {name_, int64_t{rows_} * pitch_ * words_in_slot()}; }
  std::string first_word(const std::string& slot) const;

  UnitShape shape_;
  int rows_;
  int pitch_;
  std::string name_;
};

class Fragments {
 public:
  enum Role : uint8_t { kLeftFactor, kRightFactor, kSum };

  Fragments(Role role, int count);

  // A factor's matrix, from a tile whose rows run along k, or else across it.
  void load(Value number, const SharedTile& shared, Value line, Value k, bool along_k) const;

  // For sums. In workgroup memory they lie by rows.
  void clear() const;
  void add_product(Value number, const Fragments& lefts, Value left, const Fragments& rights,
                   Value right) const;
  // Intel's compiler puts each product off until its sum is used, and meanwhile holds all their factors. This
  // uses the sums, in a branch that is `never` taken.
  void finish_products(Value never, const LocalArray& shared) const;
  void scale(Value number, const Fragments& factors) const;
  void load(Value number, const UnitShape& shape, const LocalArray& from, Value first, int pitch) const;
  void store(Value number, const UnitShape& shape, const LocalArray& to, Value first, int pitch) const;
  // All of them, through such a place.
  void carry(SavedSums& saved, const UnitShape& shape, const LocalArray& through, Value first,
             int pitch) const;

 private:
  std::string at(Value number) const { return name_ + "[" + number.glsl() + "]"; }

  Role role_;
  int count_;
  std::string name_;
};

// Once, at the start of the kernel. The dtype must be in its key.
void declare_units(const UnitShape& shape);

// From 0 to `count`, over steps of products.
void each_step(int count, c10::function_ref<void(Value)> body);

Value subgroup_index();
Value lane_index();
void subgroup_barrier();
// The whole subgroup runs `body`, or skips it. It must be harmless where the condition does not hold.
void if_any_lane_needs(Value condition, Statements body);

}  // namespace torch_vk::matmul
