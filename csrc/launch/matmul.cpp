#include "launch/matmul.h"

#include "backend/allocator.h"
#include "launch/code.h"

namespace torch_vk {
namespace {

// The parameters of kernels/matmul.glsl.
struct Tiling {
  int side;
  int span;
  int depth;

  int tile() const { return side * span; }
};

Tiling choose_tiling(const Launch& launch, const Matmul::Shape& shape, ScalarType type) {
  const size_t size = c10::elementSize(type);
  // Emulated arithmetic dwarfs the loads, so it gains nothing from reuse in registers.
  if (launch.emulates(type) || std::min(shape.rows, shape.columns) <= 8) return {8, 1, 16};
  if (size > 8) return {8, 2, 8};
  const bool fills_device = launch.plans_for_gpu() && std::min(shape.rows, shape.columns) >= 256;
  return {fills_device ? 16 : 8, 4, size > 4 ? 8 : 16};
}

// Long sums are cut, to bound one workgroup's time, and to occupy the device when there are few tiles.
int64_t choose_part_length(const Launch& launch, int64_t depth, int64_t tiles) {
  const int64_t longest = launch.capabilities().cuts_long_loops ? 1 << 13 : 1 << 15;
  const int64_t parts_to_fill = ceil_div(launch.plans_for_gpu() ? 256 : 4, tiles);
  return std::clamp<int64_t>(ceil_div(depth, parts_to_fill * 64) * 64, 1024, longest);
}

}  // namespace

Matmul::Matmul(const char* name, c10::Device device, const Shape& shape, ScalarType dtype)
    : Launch(name, device), shape_(shape), type_(option(compute_type(dtype))) {
  TORCH_CHECK(std::max({shape.rows, shape.columns}) < INT32_MAX - 256, name,
              ": a matrix has too many rows or columns");
}

void Matmul::run(Factor left, Factor right, Epilogue store) {
  const int64_t results = shape_.batches * shape_.rows * shape_.columns;
  if (results == 0) return;
  for (const void* formula : {left.identity(), right.identity(), store.identity()}) option(formula);
  const Tiling tiling = choose_tiling(*this, shape_, type_);
  option(tiling.side << 16 | tiling.span << 8 | tiling.depth);
  const int64_t tiles_down = ceil_div(shape_.rows, tiling.tile());
  const int64_t tiles_across = ceil_div(shape_.columns, tiling.tile());
  const int64_t tiles = shape_.batches * tiles_down * tiles_across;
  const int64_t part_length = choose_part_length(*this, shape_.depth, tiles);
  const int64_t parts = std::max<int64_t>(ceil_div(shape_.depth, part_length), 1);

  const at::Tensor partial_sums =
      parts > 1 ? new_tensor({parts, shape_.batches, shape_.rows, shape_.columns}, type_, device())
                : at::Tensor();
  const Array partial = writes(partial_sums);
  const Divisor rows = divisor(shape_.rows);
  const Divisor columns = divisor(shape_.columns);

  Launch product = *this;  // NOLINT(cppcoreguidelines-slicing): each stage adds to the same arguments
  const Divisor across = product.divisor(tiles_across);
  const Divisor down = product.divisor(tiles_down);
  const Divisor batches = product.divisor(shape_.batches);
  const Value depth = product.index(shape_.depth);
  const Value step = product.index(part_length);
  const Value left_along_k = product.scalar(shape_.left_along_k, c10::kBool);
  const Value right_along_k = product.scalar(shape_.right_along_k, c10::kBool);
  const double rounds = static_cast<double>(std::min(shape_.depth, part_length)) / tiling.depth;

  product.dispatch({tiles * parts, static_cast<uint32_t>(tiling.side * tiling.side), rounds}, [&] {
    Code& text = code();
    const ScalarType index = text.index_type();
    const Value batch = text.global_variable(index);
    const Value part = text.global_variable(index);
    const Value length = text.global_variable(c10::kInt);
    const auto wide = [&](Value x) { return convert(x, index); };
    const std::array<ScalarType, 2> place{c10::kInt, c10::kInt};

    text.function("zero", type_, {}, [](const Values&) -> Value { return 0; });
    text.function("multiply_add", type_, {type_, type_, type_},
                  [](const Values& it) { return multiply_add(it[0], it[1], it[2]); });
    text.add_cost(text.cost() * (tiling.span * tiling.span * tiling.depth - 1));
    text.function("load_left", type_, place, [&](const Values& at) {
      return value_if(
          at[0] < rows.size && at[1] < length, [&] { return left(batch, wide(at[0]), part * step + at[1]); },
          0);
    });
    text.function("load_right", type_, place, [&](const Values& at) {
      return value_if(
          at[0] < length && at[1] < columns.size,
          [&] { return right(batch, part * step + at[0], wide(at[1])); }, 0);
    });
    text.function("store", ScalarType::Undefined, {c10::kInt, c10::kInt, type_}, [&](const Values& it) {
      when(it[0] < rows.size && it[1] < columns.size, [&] {
        if (partial.defined()) return partial.store({part, batch, it[0], it[1]}, it[2]);
        store(batch, wide(it[0]), wide(it[1]), it[2]);
      });
      return Value();
    });
    text.global(c10::str("#define Number ", glsl_type(type_), "\n#define SIDE ", tiling.side,
                         "\n#define SPAN ", tiling.span, "\n#define DEPTH ", tiling.depth,
                         "\n#include \"kernels/matmul.glsl\""));

    const auto [strip, tile_column] = across.divmod(group_index());
    const auto [matrix, tile_row] = down.divmod(strip);
    const auto [own_part, own_batch] = batches.divmod(matrix);
    const Value own_length = convert(minimum(depth - own_part * step, step), c10::kInt);
    for (const auto& [global, value] :
         {std::pair{batch, own_batch}, {part, own_part}, {length, own_length}}) {
      text.line(global.glsl() + " = " + value.glsl() + ";");
    }
    const Value row = convert(tile_row * literal(tiling.tile()), c10::kInt);
    const Value column = convert(tile_column * literal(tiling.tile()), c10::kInt);
    text.line(c10::str("multiply_tile(", row.glsl(), ", ", column.glsl(), ", ", length.glsl(), ", ",
                       left_along_k.glsl(), ", ", right_along_k.glsl(), ");"));
  });
  if (parts == 1) return;

  const Value count = index(results);
  dispatch({ceil_div(results, 128), 128, static_cast<double>(parts)}, [&] {
    const Value item = global_index();
    when(item < count, [&] {
      Variable sum(convert(0, type_));
      loop(0, partial.size(0), [&](Value part) { sum += partial.pointer().load(part * count + item); });
      const auto [strip, column] = columns.divmod(item);
      const auto [batch, row] = rows.divmod(strip);
      store(batch, row, column, sum);
    });
  });
}

}  // namespace torch_vk
