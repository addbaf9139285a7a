#include "engines/elementwise/pointwise.h"

#include "engines/elementwise/formula_tracer.h"
#include "engines/elementwise/pointwise_batch.h"

namespace torch_vk {
namespace {

thread_local ScalarType current_dtype = ScalarType::Undefined;

}  // namespace

ScalarType formula_dtype() { return current_dtype; }

Values PointwiseFormula::operator()(ScalarType dtype, const Values& arguments) const {
  TORCH_INTERNAL_ASSERT(arguments.size() == arity_, "a formula takes ", arity_, " values, not ",
                        arguments.size());
  current_dtype = dtype;
  return call_(function_, arguments);
}

c10::MaybeOwned<at::Tensor> input_of(const at::TensorIteratorBase& iter, int index) {
  const at::Tensor& input = iter.input(index);
  for (int i = 1; i < iter.noutputs(); ++i) {
    if (overlaps(iter.output_base(i), input)) return apart_from(iter.output_base(i), input);
  }
  return elementwise_apart_from(iter.output_base(0), input);
}

void Pointwise::operator()(at::TensorIteratorBase& iter, c10::ArrayRef<c10::Scalar> arguments) const {
  const ScalarType common = iter.common_dtype();
  check_dtype(name, common, dtypes);
  // Half types meet their scalars in float32.
  const ScalarType precise =
      c10::isIntegralType(common, /*includeBool=*/true) ? common : compute_type(common);

  c10::SmallVector<ScalarType, 4> input_dtypes;
  for (int i = 0; i < iter.ninputs(); ++i) {
    const bool unrounded = scalars == kSecondUnrounded && i == 1 && iter.is_scalar(iter.noutputs() + i);
    input_dtypes.push_back(unrounded ? precise : common);
  }
  if (repeats == 1 && FormulaTracer::try_note(*this, iter, input_dtypes, arguments, precise)) return;
  if (repeats == 1 && PointwiseBatch::try_add(*this, iter, input_dtypes, arguments, precise)) return;

  Map map(name, iter.output_base(0));
  Values values;
  for (int i = 0; i < iter.ninputs(); ++i) values.push_back(map.input(*input_of(iter, i), input_dtypes[i]));
  for (const c10::Scalar& argument : arguments) values.push_back(map.scalar(argument, precise));
  c10::SmallVector<Output, 2> outputs;
  for (int i = 0; i < iter.noutputs(); ++i) outputs.push_back(map.output(iter.output_base(i)));
  const bool widens = map.specialize(iter.dtype(0) != common);
  map.specialize(formula.identity());
  map.specialize(common);

  const auto store_results = [&] {
    const Values results = formula(common, values);
    for (size_t i = 0; i < outputs.size(); ++i) {
      // As on the CPU, a result takes the common dtype before that of `out=`.
      const bool rounds = widens && results[i].type() == compute_type(common);
      outputs[i].store(rounds ? cast(results[i], common) : results[i]);
    }
  };
  map.run(store_results, repeats);
}

}  // namespace torch_vk
