// Products with int8, int4 and float8 factors, which stay that small in memory.
#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/matmul/matmul.h"

namespace torch_vk::small_weights_ops {
namespace {

// The weight holds a row of int8 for each column of the result, and `scales` one number for each.
at::Tensor int8_weight_mm(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& scales) {
  constexpr auto kName = "_weight_int8pack_mm";
  check_dtype(kName, input.scalar_type(), kFloats);
  TORCH_CHECK(weight.scalar_type() == c10::kChar, kName, ": expected an int8 weight, but got ",
              weight.scalar_type());
  TORCH_CHECK(input.dim() == 2 && weight.dim() == 2 && input.size(1) == weight.size(1) &&
                  scales.sizes() == weight.sizes().slice(0, 1),
              kName, ": the shapes ", input.sizes(), ", ", weight.sizes(), " and ", scales.sizes(),
              " do not fit");
  at::Tensor out = new_tensor({input.size(0), weight.size(0)}, input.scalar_type(), input.device());
  Matmul matmul(kName, input.device(), input.scalar_type());
  const Array scale = matmul.reads(scales);
  matmul.run(input, weight.t(), out, [&](Value /*batch*/, Value /*row*/, Value column, Value sum) {
    return sum * scale.load(column);
  });
  return out;
}

// PyTorch fixes the shape of packed weights: tiles of 8 rows, by some tiles of 16 codes. It leaves their
// order to each device, and here the rows simply follow one another.
constexpr int64_t kTileRows = 8;
constexpr int64_t kTileCodes = 16;
constexpr int64_t kLanes = 32;

// Each byte holds two unsigned codes, the first in its high half.
at::Tensor pack_int4(const at::Tensor& bytes, int64_t tiles) {
  constexpr auto kName = "_convert_weight_to_int4pack";
  TORCH_CHECK(bytes.dim() == 2 && bytes.scalar_type() == c10::kByte, kName,
              ": expected a matrix of uint8 with two codes in each, but got ", bytes.scalar_type(),
              " of shape ", bytes.sizes());
  TORCH_CHECK(tiles == 2 || tiles == 4 || tiles == 8, kName, ": innerKTiles must be 2, 4 or 8, but got ",
              tiles);
  const int64_t down = ceil_div(bytes.size(0), kTileRows);
  const int64_t across = ceil_div(2 * bytes.size(1), tiles * kTileCodes);
  at::Tensor packed = bytes.new_zeros({down, across, kLanes, tiles / 2}, c10::kInt);
  constexpr int kSignBits = 0x88;  // flipping them subtracts 8 from each code
  packed.view(c10::kByte)
      .view({down * kTileRows, across * tiles * kTileCodes / 2})
      .narrow(0, 0, bytes.size(0))
      .narrow(1, 0, bytes.size(1))
      .copy_((bytes.bitwise_left_shift(4) | bytes.bitwise_right_shift(4)) ^ kSignBits);
  return packed;
}

// A weight is (code - 8) * scale + zero, with one scale and zero for each group along a row.
at::Tensor int4_weight_mm(const at::Tensor& input, const at::Tensor& packed, int64_t group,
                          const at::Tensor& scales_and_zeros) {
  constexpr auto kName = "_weight_int4pack_mm";
  check_dtype(kName, input.scalar_type(), kFloats);
  TORCH_CHECK(packed.scalar_type() == c10::kInt && packed.dim() == 4 && packed.size(2) == kLanes &&
                  packed.size(3) > 0,
              kName, ": expected weights from _convert_weight_to_int4pack");
  TORCH_CHECK(group == 32 || group == 64 || group == 128 || group == 256, kName,
              ": qGroupSize must be 32, 64, 128 or 256, but got ", group);
  TORCH_CHECK(scales_and_zeros.dtype() == input.dtype(), kName, ": expected scales and zeros of ",
              input.scalar_type(), ", but got ", scales_and_zeros.scalar_type());
  const int64_t codes_across = 2 * packed.size(3) * kTileCodes;
  TORCH_CHECK(input.dim() == 2 && scales_and_zeros.dim() == 3 && scales_and_zeros.size(2) == 2 &&
                  scales_and_zeros.size(0) * group == input.size(1) &&
                  ceil_div(scales_and_zeros.size(1), kTileRows) == packed.size(0) &&
                  ceil_div(input.size(1), codes_across) == packed.size(1),
              kName, ": the shapes ", input.sizes(), ", ", packed.sizes(), " and ", scales_and_zeros.sizes(),
              " do not fit groups of ", group);

  const int64_t columns = scales_and_zeros.size(1);
  if (input.size(1) == 0) return input.new_zeros({input.size(0), columns});
  const at::Tensor codes = packed.contiguous()
                               .view(c10::kByte)
                               .view({packed.size(0) * kTileRows, packed.size(1) * codes_across / 2})
                               .narrow(0, 0, columns)
                               .narrow(1, 0, input.size(1) / 2);
  // A scale and its zero are loaded together.
  const bool paired = scales_and_zeros.is_contiguous() && scales_and_zeros.storage_offset() % 2 == 0;
  const at::Tensor pairs = paired ? scales_and_zeros : scales_and_zeros.clone(c10::MemoryFormat::Contiguous);
  at::Tensor out = new_tensor({input.size(0), columns}, input.scalar_type(), input.device());
  Matmul(kName, input.device(), input.scalar_type())
      .run(input, Matrices(PackedWeights("int4", codes, input.size(1), pairs, group), input.scalar_type()),
           out);
  return out;
}

// As on the CPU, the result's scale is not applied.
at::Tensor scaled_mm(const at::Tensor& left, const at::Tensor& right, const at::Tensor& left_scale,
                     const at::Tensor& right_scale, const std::optional<at::Tensor>& bias,
                     const std::optional<at::Tensor>& /*result_scale*/, std::optional<ScalarType> dtype,
                     bool /*fast_sums*/) {
  constexpr auto kName = "_scaled_mm";
  TORCH_CHECK(left.dim() == 2 && right.dim() == 2 && left.size(1) == right.size(0), kName,
              ": cannot multiply shapes ", left.sizes(), " and ", right.sizes());
  TORCH_CHECK(c10::isFloat8Type(left.scalar_type()) && c10::isFloat8Type(right.scalar_type()), kName,
              ": expected float8 factors, but got ", left.scalar_type(), " and ", right.scalar_type());
  const int64_t rows = left.size(0);
  const int64_t columns = right.size(1);
  const bool single = left_scale.numel() == 1 && right_scale.numel() == 1;
  const bool by_lines = left_scale.sizes().equals({rows, 1}) && right_scale.sizes().equals({1, columns});
  TORCH_CHECK(left_scale.scalar_type() == c10::kFloat && right_scale.scalar_type() == c10::kFloat &&
                  (single || by_lines),
              kName, ": expected float32 scales, either single numbers or of shapes [", rows, ", 1] and [1, ",
              columns, "], but got ", left_scale.scalar_type(), " ", left_scale.sizes(), " and ",
              right_scale.scalar_type(), " ", right_scale.sizes());
  const bool biased = bias && bias->defined();
  TORCH_CHECK(!biased || bias->numel() == columns, kName, ": expected a bias of ", columns, " elements");

  at::Tensor out = new_tensor({rows, columns}, dtype.value_or(left.scalar_type()), left.device());
  // float16 holds every number of the other float8 formats, which opens the matrix units to them.
  const bool wide = left.scalar_type() == c10::kFloat8_e8m0fnu || right.scalar_type() == c10::kFloat8_e8m0fnu;
  Matmul matmul(kName, left.device(), wide ? c10::kFloat : c10::kHalf);
  const Array of_row = matmul.reads(left_scale.flatten().expand(rows));
  const Array of_column = matmul.reads(right_scale.flatten().expand(columns));
  const Array offset = matmul.reads(biased ? bias->flatten() : at::Tensor());
  matmul.run(left, right, out, [&](Value /*batch*/, Value row, Value column, Value sum) {
    const Value scaled = sum * of_row.load(row) * of_column.load(column);
    return offset.defined() ? scaled + offset.load(column) : scaled;
  });
  return out;
}

// Boxed, since its C++ signature differs between versions of PyTorch.
void scaled_mm_by_recipes(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  enum Argument : uint8_t {
    kLeft,
    kRight,
    kLeftScales,
    kLeftRecipes,
    kLeftSwizzles,
    kRightScales,
    kRightRecipes,
    kRightSwizzles,
    kBias,
    kDtype,
    kContraction,
    kFastSums,
    kOut
  };
  constexpr int64_t kLastByLines = 1;  // ScalingType.RowWise
  const size_t count = op.schema().arguments().size();
  const c10::ArrayRef<c10::IValue> given = torch::jit::last(*stack, count);
  const auto scale = [&](Argument scales, Argument recipes) {
    const std::vector<int64_t> recipe = given[recipes].toIntVector();
    TORCH_CHECK_NOT_IMPLEMENTED(
        recipe.size() == 1 && recipe[0] <= kLastByLines && given[scales].toTensorList().size() == 1,
        "scaled_mm: as on the CPU, a factor takes one scale, TensorWise or RowWise");
    return given[scales].toTensorList().get(0);
  };
  const std::vector<int64_t> dims = given[kContraction].toIntVector();
  TORCH_CHECK_NOT_IMPLEMENTED(
      dims.empty() || (dims.size() == 2 && std::abs(dims[0]) == 1 && dims[1] % 2 == 0),
      "scaled_mm: only the contraction of columns with rows is implemented");
  at::Tensor result =
      scaled_mm(given[kLeft].toTensor(), given[kRight].toTensor(), scale(kLeftScales, kLeftRecipes),
                scale(kRightScales, kRightRecipes), given[kBias].toOptional<at::Tensor>(), {},
                given[kDtype].toOptional<ScalarType>(), false);
  if (count > kOut) result = given[kOut].toTensor().resize_(result.sizes()).copy_(result);
  torch::jit::drop(*stack, count);
  stack->emplace_back(std::move(result));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_weight_int8pack_mm", int8_weight_mm);
  m.impl("_convert_weight_to_int4pack", pack_int4);
  m.impl("_weight_int4pack_mm", int4_weight_mm);
  unstructured(m, "_scaled_mm", scaled_mm);
  for (const char* name : {"_scaled_mm_v2", "_scaled_mm_v2.out"})
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<scaled_mm_by_recipes>());
  m.impl("dequantize.self", [](const at::Tensor& self) { return self.to(c10::kFloat); });
}

}  // namespace torch_vk::small_weights_ops
