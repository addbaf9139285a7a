// What the map, reduce, rows and scan engines share: a shape, and tensors that are stepped through it.
#pragma once

#include <bitset>

#include "expr/binding.h"
#include "launch/launch.h"

namespace torch_vk {

using DimSet = std::bitset<64>;

// Wraps negative dims.
DimSet dim_set(c10::IntArrayRef dims, size_t rank);

// The current element of an output tensor.
class Output {
 public:
  Output() = default;
  explicit Output(int64_t strided) : operand_(strided) {}

  bool defined() const { return operand_ >= 0; }

  // Does nothing for an absent tensor.
  void store(Value value) const {
    if (defined()) Binding::innermost().store(operand_, value);
  }

 private:
  int64_t operand_ = -1;
};

class Iteration : public Launch {
 public:
  using Launch::reads;
  using Launch::writes;

  // The current element. Operands are broadcast to the shape. A 0-dim CPU tensor is passed by value.
  Value input(const Operand& operand) { return input(operand, operand.dtype); }
  Value input(const Operand& operand, ScalarType cast_to);
  Output output(const Operand& operand);

  // An operand of the same rank, indexed by the formula in `free_dims`, following the iteration in the
  // others.
  Array reads(const Operand& operand, c10::IntArrayRef free_dims) { return slice(operand, free_dims, false); }
  Array writes(const Operand& operand, c10::IntArrayRef free_dims) { return slice(operand, free_dims, true); }

  Value coordinate(int64_t dim);
  // The row-major position within the whole shape, or within some of its dims.
  Value position() { return position(DimSet().set()); }
  Value position(DimSet dims);
  // The sum of coordinates times these strides.
  Value offset(c10::IntArrayRef strides);

  // Neighbouring threads follow this tensor's memory, for a formula that has no inputs or outputs to go by.
  void order_as(const Operand& operand);

 protected:
  Iteration(const char* name, c10::Device device, c10::IntArrayRef shape);
  // Goes on from a launch, whose handles stay valid.
  Iteration(const Launch& begun, c10::IntArrayRef shape) : Launch(begun), shape_(shape) {}

  // Anything that moves by a stride in each dim.
  struct StridedOperand {
    c10::DimVector strides;
    Pointer pointer;  // undefined for a bare offset
    uint64_t address = 0;
    ScalarType cast_to = ScalarType::Undefined;
    bool is_output = false;
    bool leads = false;

    bool moves_along(int64_t dim) const { return pointer.defined() && strides[dim] != 0; }
  };

  // Some dims, innermost first, merged wherever all operands allow.
  struct Dims {
    c10::DimVector sizes;
    c10::DimVector origins;  // the dim of the shape whose strides each one has
    int64_t count = 1;

    // The innermost ones counted in blocks of these sides. The last block of each may be partial.
    Dims in_blocks(c10::IntArrayRef sides) const;
  };

  // Turns a position within some dims into each operand's offset.
  class Walk {
   public:
    // Ranks are padded to a power of two, so that few kernels serve all shapes.
    Walk(Iteration& iteration, const Dims& dims, size_t least_rank);

    Values coordinates(Value position) const;
    Value stride(size_t strided, size_t dim) const;
    Value offset(size_t strided, const Values& coordinates) const;

   private:
    size_t rank_;
    size_t first_stride_;
    c10::SmallVector<Divisor, 3> divisors_;
  };

  // Ordered by the memory of the first output, or else of the first input.
  Dims coalesce(DimSet dims, bool by_output) const;

  // Handles have even slots for an operand's offset, and odd ones for its element.
  Value resolve(int64_t slot, c10::function_ref<Value(size_t strided)> offset_of) const;
  Value rounded(const StridedOperand& strided, Value loaded) const;

  // Binds the handles to the element at the sum of these places, for as long as the result lives.
  using Place = std::pair<const Walk*, Values>;
  // `staged` may give an operand's element from somewhere nearer than memory.
  Binding bind(std::vector<Place> places, std::function<Value(size_t strided)> staged = {}) const;
  static Value offset_at(const std::vector<Place>& places, size_t strided);

  // A walk in steps of several neighbours, a pack, which one thread moves in accesses of up to 16 bytes.
  class Packs {
   public:
    // `outer` are the dims that another walk covers. Its width is 1 if the layouts allow no more.
    Packs(Iteration& iteration, const Dims& dims, const Dims& outer, bool packed, size_t least_rank,
          int most_width = kPackBytes);

    int width() const { return width_; }
    int64_t count() const { return count_; }

    // Gives the pack that a thread already holds of an operand, if any.
    using Held = c10::function_ref<std::optional<Pack>(size_t strided)>;

    // Some operands, which do not move along the walk, and a binding from before it that gives them.
    struct Steady {
      std::bitset<64> operands;
      Binding* binding;

      bool gives(size_t strided) const { return strided < operands.size() && operands[strided]; }
    };

    // Runs `body` with the handles bound to each element of a step. It stores to an output once or never.
    void visit(Value step, std::vector<Place> outer, Statements body, Held held = {},
               const Steady& steady = {}) const;
    std::string load(Value step, std::vector<Place> outer, size_t strided) const;

   private:
    static int width_for(const Iteration& iteration, const Dims& dims, const Dims& outer, int most);
    std::vector<Place> places_of(Value step, std::vector<Place> outer) const;
    void visit_lanes(Value step, const Values& starts, Statements body, Held held,
                     const Steady& steady) const;

    const Iteration& iteration_;
    int width_;
    int64_t count_;
    Walk walk_;
    Value elements_;
    double most_unrolled_cost_;
    c10::SmallVector<bool, 8> packed_;  // for each operand
  };

  // Then one general kernel serves all layouts, since compiling costs more than it saves.
  bool is_small() const;

  c10::DimVector shape_;
  c10::SmallVector<StridedOperand, 5> operands_;

 private:
  StridedOperand& add_operand(const Operand& operand, DimSet skipped);
  Array slice(const Operand& operand, c10::IntArrayRef free_dims, bool writes);
  Value handle(bool element, ScalarType type) const;
};

}  // namespace torch_vk
