// The elementwise engine: runs a formula once for each element of a shape.
//
//   Map map("tril", out);
//   const Value x = map.input(self);
//   const Value row = map.coordinate(-2);
//   const Value column = map.coordinate(-1);
//   const Value last = map.index(diagonal);
//   const Output y = map.output(out);
//   map.run([&] { y.store(select(column - row <= last, x, 0)); });
#pragma once

#include "engines/core/iteration.h"

namespace torch_vk {

class Map : public Iteration {
 public:
  Map(const char* name, c10::Device device, c10::IntArrayRef shape) : Iteration(name, device, shape) {}
  Map(const char* name, const at::TensorBase& like) : Map(name, like.device(), like.sizes()) {}

  // The formula stores to each Output exactly once. `repeats` is how often its loops go round.
  void run(Keyed<void()> formula, int64_t repeats = 1);

 private:
  // An input whose memory runs along `dim`, while the output's runs along the innermost one.
  struct Crossing {
    size_t strided;
    size_t dim;
  };

  std::optional<Crossing> find_crossing(const Dims& dims) const;
  void run_in_tiles(Dims dims, Crossing crossing, Statements formula);
};

}  // namespace torch_vk
