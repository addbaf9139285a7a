// Loads a factor for a thread whose lines stay the same while k advances. All that it can, it works out
// before the loop, because drivers hoist little.
#pragma once

#include "engines/matmul/operands/view.h"

namespace torch_vk::matmul {

// How a factor lies in memory.
struct FactorLayout {
  explicit FactorLayout(const Matrices& factor);

  int64_t traits() const;  // for the tuner's keys

  bool along_k;
  Packing packing;  // of 16 bytes, in that direction
  bool stepped;     // every element exists, and k has one stride
  bool near;        // 32 bits count its bytes
};

using KeyedLayout = Specialized<FactorLayout>;

class PackLoader {
 public:
  // What one load gives: `width` neighbours along k, or else along the lines.
  struct Cell {
    Value line;
    Value k;  // within the slice
    std::vector<View::Place> places;
  };

  PackLoader(const View& view, const KeyedLayout& layout, Value batch, Value lines, int width, bool along_k);

  // Lines past the last repeat earlier ones. Their sums are never stored.
  Cell cell(Value line, Value k) const;
  Pack new_pack() const { return Pack(view_.pointer()); }

  // For a factor that is not stepped, a table in workgroup memory holds the places of a slice's terms, so
  // that few threads divide. A barrier must lie between `describe` and the loads.
  void keep_terms(int depth, int buffers);
  bool has_terms() const { return terms_.has_value(); }
  void describe(Value first_k, Value end, Value buffer) const;

  // Without an `end`, the whole slice must lie before whole_until(). With one, terms from there on are zero.
  void load(const Cell& cell, Value first_k, Value end, Value buffer, const Pack& into) const;
  // The same for a stepped factor, whose codes, if it has any, are not rounded to its dtype.
  Elements load(const Cell& cell, Value first_k, Value end) const;
  Value whole_until(Value depth) const { return layout_.packing.ragged ? depth - 1 : depth; }

 private:
  View::Place place_of(Value line, Value k) const;
  View::Place scaled(View::Place place) const;
  Value term_slot(Value buffer, Value k) const;
  void if_present(const View::Place& place, Value first_k, Value k, Value end, Value buffer, int lane,
                  c10::function_ref<void(const Pointer&)> read) const;

  View view_;
  FactorLayout layout_;
  int width_;
  bool along_k_;
  bool packed_;
  View::Place batch_;
  Value lines_;
  std::optional<LocalArray> terms_;
  int depth_ = 0;
  int term_words_ = 0;
};

}  // namespace torch_vk::matmul
