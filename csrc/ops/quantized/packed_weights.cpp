// Products with weights in a library's own format, and their rows as numbers. See
// torch_vk/integrations/_packed.py.
#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/matmul/groups.h"
#include "engines/matmul/matmul.h"
#include "engines/matmul/operands/decoder.h"
#include "tune/heuristics.h"

namespace torch_vk::packed_weights_ops {
namespace {

// With `ends`, the codes are those of one matrix for each group of the input's rows.
at::Tensor packed_linear(const at::Tensor& input, std::string_view format, const at::Tensor& codes,
                         at::TensorList scales, int64_t group, const std::optional<at::Tensor>& bias,
                         const std::optional<at::Tensor>& ends) {
  constexpr auto kName = "packed_linear";
  const ScalarType dtype = input.scalar_type();
  check_dtype(kName, dtype, kFloats);
  TORCH_CHECK(input.dim() == 2 && codes.dim() == (ends ? 3 : 2) &&
                  (!ends || (!bias && ends->sizes().equals({codes.size(0)}))),
              kName, ": cannot multiply ", input.sizes(), " by weights of ", codes.sizes());
  const Matrices right(PackedWeights(format, codes.flatten(0, -2), input.size(1), scales, group), dtype,
                       ends ? std::max<int64_t>(codes.size(0), 1) : 1);
  at::Tensor out = new_tensor({input.size(0), codes.size(-2)}, dtype, input.device());
  if (ends) {
    multiply_row_groups(kName, input, right, *ends, out);
    return out;
  }
  Matmul matmul(kName, input.device(), dtype);
  const Array biases = matmul.reads(bias ? bias->expand(out.size(1)) : at::Tensor());
  matmul.run(input, right, out, [&](Value /*batch*/, Value /*row*/, Value column, Value sum) {
    return biases.defined() ? sum + biases.load(column) : sum;
  });
  return out;
}

// All rows, or those with these numbers.
at::Tensor unpack_weights(std::string_view format, const at::Tensor& codes, at::TensorList scales,
                          int64_t group, int64_t depth, ScalarType dtype,
                          const std::optional<at::Tensor>& numbers) {
  constexpr auto kName = "unpack_weights";
  check_dtype(kName, dtype, kFloats);
  const PackedWeights weights(format, codes, depth, scales, group);
  at::Tensor out = new_tensor({numbers ? numbers->numel() : codes.size(0), depth}, dtype, codes.device());
  if (out.numel() == 0) return out;
  TORCH_CHECK_INDEX(codes.size(0) > 0, kName, ": there are no rows to take");
  Launch launch(kName, out.device());
  const int width = launch.specialize(pack_width(out.scalar_type()));
  const matmul::Decoder decoder(launch, weights);
  const Array wanted = launch.reads(numbers ? numbers->flatten() : at::Tensor());
  const Pointer result = launch.pointer(out, true);
  const Divisor packs_in_row = launch.divisor(depth / width);
  const Value packs = launch.index(out.numel() / width);
  const Value lines = launch.index(codes.size(0));
  launch.dispatch({ceil_div(out.numel() / width, tune::kPlainThreads), tune::kPlainThreads}, [&] {
    const Value number = global_index();
    when(number < packs, [&] {
      const auto [row, place] = packs_in_row.divmod(number);
      const Value line = wanted.defined() ? check_index(wanted.load(row), lines).index : row;
      const Pack pack(result);
      pack.fill(width, decoder.load(line, place * literal(width), width));
      result.store_raw(number * literal(width), width, pack.glsl());
    });
  });
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  m.def(
      "packed_linear(Tensor input, str format, Tensor codes, Tensor[] scales, int group, Tensor? bias, "
      "Tensor? ends) -> Tensor");
  m.def(
      "unpack_weights(str format, Tensor codes, Tensor[] scales, int group, SymInt depth, ScalarType dtype, "
      "Tensor? numbers) -> Tensor");
}

TORCH_LIBRARY_IMPL(torch_vk, PrivateUse1, m) {
  m.impl("packed_linear", packed_linear);
  m.impl("unpack_weights", unpack_weights);
}

}  // namespace torch_vk::packed_weights_ops
