// The reduction engine: merges the elements along some dims, in as many stages as their number needs.
//
//   Reduce reduce("mean", self, dims);
//   const Value x = reduce.input(self);
//   const Value count = reduce.scalar(reduce.length(), c10::kLong);
//   const Output y = reduce.output(reduce.kept(out));
//   reduce.run(Fold::sum(dtype), [&] { return Values{x}; },
//              [&](const Values& sum) { y.store(sum[0] / count); });
#pragma once

#include "engines/core/iteration.h"
#include "engines/core/team.h"

namespace torch_vk {

// A shape whose dims are split into those that tell rows apart and those along a row.
class RowIteration : public Iteration {
 public:
  RowIteration(const char* name, c10::Device device, c10::IntArrayRef shape, DimSet along)
      : Iteration(name, device, shape), along_(along) {}
  RowIteration(const char* name, const at::TensorBase& like, DimSet along)
      : RowIteration(name, like.device(), like.sizes(), along) {}

  int64_t length() const;
  // Whether neighbours in a row are nearer in memory than neighbouring rows.
  bool runs_along_memory() const;
  Value position_in_row() { return position(along_); }

  // A tensor with one element for each row, with or without keepdim, viewed so that it broadcasts along rows.
  at::Tensor kept(const at::Tensor& per_row) const;

 protected:
  struct Layout {
    int64_t rows;
    int64_t length;
    bool along_memory;
    std::bitset<64> own;      // the inputs whose elements differ both along and between rows
    std::bitset<64> per_row;  // and those that are read once, before the row
    Walk across;
    Packs along;
  };

  bool is_along(int64_t dim) const { return along_[dim]; }
  Layout lay_out(bool packed);
  Binding bind_row(const Layout& layout, const Values& row) const { return bind({{&layout.across, row}}); }
  // `of_row` comes from bind_row, before the loop.
  static void visit(const Layout& layout, const Values& row, Binding& of_row, Value step, Statements body,
                    Packs::Held held = {}) {
    layout.along.visit(step, {{&layout.across, row}}, body, held, {layout.per_row, &of_row});
  }

 private:
  DimSet along_;
};

class Reduce : public RowIteration {
 public:
  using RowIteration::RowIteration;

  // `finish` runs once for each row; on zeros, if rows are empty. It may use inputs that broadcast along
  // rows.
  void run(const Fold& fold, Keyed<Values()> element, Keyed<void(const Values&)> finish);
};

}  // namespace torch_vk
