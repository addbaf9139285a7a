// Matrix products whose tiles pass through workgroup memory.
#include "engines/matmul/matmul_kernels.h"
#include "expr/code.h"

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

// What kernels/matmul_units.glsl needs to know of a dtype.
struct UnitType {
  vulkan::MatrixShape shape;
  const char* declaration;
};

constexpr uint32_t kUnitBytesAlongK = 64;

UnitType unit_type(const Launch& launch, ScalarType dtype) {
  const vulkan::MatrixUnits& units = launch.capabilities().matrix_units;
  switch (dtype) {
    case c10::kHalf:
      return {units.float16, "#define Element float16_t\n"};
    case c10::kBFloat16:
      return {units.bfloat16, "#extension GL_EXT_bfloat16 : require\n#define Element bfloat16_t\n"};
    case c10::kChar:
      return {units.int8,
              "#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require\n#define Element int8_t\n"};
    default:
      return {};
  }
}

bool units_fit(const Launch& launch, const vulkan::MatrixShape& shape, uint32_t span) {
  const uint32_t tiles = 2 * span * (shape.rows + shape.columns) * (kUnitBytesAlongK + 16);
  return tiles + 16 * shape.rows * shape.columns <= launch.capabilities().max_shared_bytes;
}

void multiply_on_units(Launch& launch, const Product& product, const Values& along_k) {
  const UnitType unit = unit_type(launch, launch.specialize(product.dtype));
  const auto rows = static_cast<int>(unit.shape.rows);
  const auto columns = static_cast<int>(unit.shape.columns);
  const bool large =
      std::min(product.shape.rows, product.shape.columns) >= 256 && product.results() >= 1 << 20;
  const int span = large && units_fit(launch, unit.shape, 4) ? 4 : 2;
  const auto size = static_cast<int>(c10::elementSize(product.dtype));
  const auto threads = static_cast<int>(4 * launch.capabilities().matrix_units.subgroup_size);
  Tiles tiles(launch, product, 2 * span * rows, 2 * span * columns);
  // The text holds one load from each factor, and the loads take longer than the products.
  const int steps_per_load = std::max(threads / (2 * span * rows), 1);
  tiles.run(threads, steps_per_load, [&](const Tiles::Place& place) {
    code().function("element_bits", c10::kUInt32, product.sum_type(), [&](const Values& it) {
      return code().define(c10::kUInt32, code().encode(it[0], product.dtype) + ".x");
    });
    run_tile_kernel(product, tiles, place, along_k,
                    unit.declaration + macro("M", rows) + macro("N", columns) +
                        macro("K", static_cast<int>(unit.shape.depth)) + macro("SPAN", span) +
                        macro("PACKED", 4 / size) + "#include \"kernels/matmul_units.glsl\"");
  });
}

}  // namespace

bool has_matrix_units(const Launch& launch, ScalarType dtype) {
  const vulkan::Capabilities& device = launch.capabilities();
  const vulkan::MatrixShape shape = unit_type(launch, dtype).shape;
  const size_t bytes_along_k = shape.depth * c10::elementSize(dtype);
  return launch.plans_for_gpu() && device.features.cooperative_matrix && bytes_along_k >= 4 &&
         kUnitBytesAlongK % bytes_along_k == 0 && device.matrix_units.subgroup_size <= 64 &&
         units_fit(launch, shape, 2);
}

void multiply_by_tiles(Launch& launch, const Product& product) {
  const Values along_k{launch.scalar(product.shape.left_along_k, c10::kBool),
                       launch.scalar(product.shape.right_along_k, c10::kBool)};
  if (has_matrix_units(launch, product.dtype)) return multiply_on_units(launch, product, along_k);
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
