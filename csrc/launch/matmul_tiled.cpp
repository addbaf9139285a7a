// Matrix products whose tiles pass through workgroup memory.
#include "launch/code.h"
#include "launch/matmul_kernels.h"

namespace torch_vk::matmul {
namespace {

// The parameters of kernels/matmul.glsl.
struct Tiling {
  int side;
  int span;
  int depth;

  int tile() const { return side * span; }
  size_t shared_elements() const { return size_t{4} * depth * (tile() + 4); }
};

// The largest tile that the device holds, and that the matrices fill without leaving it idle.
Tiling choose_tiling(const Launch& launch, const Product& product) {
  const Matmul::Shape& shape = product.shape;
  const size_t size = c10::elementSize(product.sum_type());
  if (size > 8) return {8, 2, 8};
  for (const Tiling tiling : {Tiling{16, 8, 8}, Tiling{16, 4, size > 4 ? 8 : 16}, Tiling{8, 4, 8}}) {
    const int64_t tile = tiling.tile();
    const bool fits =
        tiling.shared_elements() * size <= launch.capabilities().max_shared_bytes && tiling.span * size <= 32;
    const int64_t tiles = shape.batches * ceil_div(shape.rows, tile) * ceil_div(shape.columns, tile);
    const bool busy = tiling.span < 8 || tiles * ceil_div(shape.depth, 1024) >= 128;
    if (fits && busy && std::min(shape.rows, shape.columns) > tile * 3 / 4) return tiling;
  }
  return {8, 2, 16};
}

// Defines the GLSL functions through which a tile kernel reaches the formulas, and calls that kernel.
void run_tile_kernel(const Product& product, const Tiles& tiles, const Tiles::Place& place,
                     const Values& along_k, const std::string& kernel) {
  Code& text = code();
  const ScalarType type = product.sum_type();
  const auto shared_with_functions = [&](Value value) {
    const Value global = text.global_variable(value.type());
    text.line(global.glsl() + " = " + value.glsl() + ";");
    return global;
  };
  const Value part = shared_with_functions(place.part);
  const Value batch = shared_with_functions(place.batch);
  const Value row = shared_with_functions(place.row);
  const Value column = shared_with_functions(place.column);
  const Value begin = shared_with_functions(tiles.parts().begin(part));
  const Value length = shared_with_functions(convert(tiles.parts().end(part) - begin, c10::kInt));

  // Rows and columns past the edge repeat the last one, since their sums are never stored.
  const auto define_load = [&](const char* name, const auto& element) {
    text.function(name, type, {c10::kInt, c10::kInt}, [&](const Values& at) {
      return select(at[1] < length, convert(element(at[0], begin + minimum(at[1], length - 1)), type), 0);
    });
  };
  define_load("load_left",
              [&](Value i, Value k) { return product.left(batch, minimum(row + i, tiles.rows() - 1), k); });
  define_load("load_right", [&](Value j, Value k) {
    return product.right(batch, k, minimum(column + j, tiles.columns() - 1));
  });
  text.function("store", ScalarType::Undefined, {c10::kInt, c10::kInt, type}, [&](const Values& it) {
    when(row + it[0] < tiles.rows() && column + it[1] < tiles.columns(),
         [&] { tiles.parts().store(part, batch, row + it[0], column + it[1], it[2]); });
    return Value();
  });
  text.global("#define Number " + glsl_type(type) + "\n" + kernel);
  text.line(
      c10::str("multiply_tile(", length.glsl(), ", ", along_k[0].glsl(), ", ", along_k[1].glsl(), ");"));
}

std::string macro(const char* name, int value) {
  return c10::str("#define ", name, " ", std::to_string(value), "\n");
}

}  // namespace

void multiply_by_tiles(Launch& launch, const Product& product) {
  const Values along_k{launch.scalar(product.shape.left_along_k, c10::kBool),
                       launch.scalar(product.shape.right_along_k, c10::kBool)};
  const Tiling tiling = choose_tiling(launch, product);
  Tiles tiles(launch, product, tiling.tile(), tiling.tile());
  tiles.run(tiling.side * tiling.side, tiling.depth, [&](const Tiles::Place& place) {
    Code& text = code();
    const ScalarType type = product.sum_type();
    const double before = text.cost();
    text.function("zero", type, {}, [](const Values&) -> Value { return 0; });
    text.function("multiply_add", type, {type, type, type},
                  [](const Values& it) { return multiply_add(it[0], it[1], it[2]); });
    text.add_cost((text.cost() - before) * tiling.span * tiling.span * tiling.depth);
    run_tile_kernel(product, tiles, place, along_k,
                    macro("SIDE", tiling.side) + macro("SPAN", tiling.span) + macro("DEPTH", tiling.depth) +
                        "#include \"kernels/matmul.glsl\"");
  });
}

}  // namespace torch_vk::matmul
