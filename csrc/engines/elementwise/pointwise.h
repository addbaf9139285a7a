// Operators that are one formula over a TensorIterator.
#pragma once

#include <ATen/TensorIterator.h>

#include "backend/operators/overlap.h"
#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"

namespace torch_vk {

// A lambda over Values that captures nothing, and returns a Value, or Values for several outputs.
class PointwiseFormula {
 public:
  template <class Lambda>
  PointwiseFormula(Lambda lambda) : PointwiseFormula(+lambda) {}

  template <class Result, class... Parameters>
  PointwiseFormula(Result (*function)(Parameters...))
      : function_(reinterpret_cast<Erased>(function)),
        arity_(sizeof...(Parameters)),
        call_([](Erased erased, const Values& given) {
          return [&]<size_t... Index>(std::index_sequence<Index...>) {
            return Values{reinterpret_cast<Result (*)(Parameters...)>(erased)(given[Index]...)};
          }(std::index_sequence_for<Parameters...>());
        }) {}

  using Erased = void (*)();
  Erased identity() const { return function_; }

  // `dtype` is what formula_dtype() gives meanwhile.
  Values operator()(ScalarType dtype, const Values& arguments) const;

 private:
  Erased function_;
  size_t arity_;
  Values (*call_)(Erased, const Values&);
};

// Within a PointwiseFormula: the operands' common dtype, which their compute type does not always tell.
ScalarType formula_dtype();

// An iterator's input, or a copy if an output overlaps it in another place. PyTorch refuses only what is
// dense.
c10::MaybeOwned<at::Tensor> input_of(const at::TensorIteratorBase& iter, int index);

struct Pointwise {
  // The CPU multiplies and divides half types by a single number without rounding that number first.
  enum Scalars : uint8_t { kRounded, kSecondUnrounded };

  const char* name;
  Dtypes dtypes;
  PointwiseFormula formula;  // of the inputs, cast to their common dtype, and then of the scalars
  Scalars scalars = kRounded;
  int64_t repeats = 1;  // of a long loop in the formula, which then gets a kernel of its own

  void operator()(at::TensorIteratorBase& iter, c10::ArrayRef<c10::Scalar> arguments = {}) const;
};

namespace detail {

using Scalars = c10::SmallVector<c10::Scalar, 3>;

inline void add_scalar(Scalars& /*scalars*/, const at::Tensor& /*operand*/) {}
inline void add_scalar(Scalars& scalars, const c10::Scalar& number) { scalars.push_back(number); }

Scalars scalars_among(const auto&... arguments) {
  Scalars scalars;
  (add_scalar(scalars, arguments), ...);
  return scalars;
}

}  // namespace detail

// A structured operator by its at::meta class. Its numeric arguments become the formula's scalars.
template <class Meta>
void pointwise(torch::Library& library, const char* overload, const Pointwise& op) {
  structured<Meta>(library, overload, [op](at::TensorIteratorBase& iter, const auto&... arguments) {
    op(iter, detail::scalars_among(arguments...));
  });
}

template <class Meta>
void pointwise(torch::Library& library, const char* name, Dtypes dtypes, PointwiseFormula formula) {
  pointwise<Meta>(library, name, {name, dtypes, formula});
}

// A dispatch stub that one of PyTorch's shared kernels calls.
template <class Stub>
void pointwise(Stub& stub, const Pointwise& given) {
  static const Pointwise op = given;  // each stub has its own type
  [&]<class Iterator, class... Args>(void (*)(Iterator&, Args...)) {
    set_stub(stub, [](Iterator& iter, Args... arguments) { op(iter, detail::scalars_among(arguments...)); });
  }(typename Stub::FnPtr());
}

}  // namespace torch_vk
