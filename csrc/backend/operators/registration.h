// Registering operators so that PyTorch does their shapes, promotion and error messages.
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/core/IListRef.h>
#include <ATen/ops/baddbmm_meta.h>
#include <torch/library.h>

#include "backend/operators/outputs.h"
#include "backend/runtime/torch_versions.h"

namespace torch_vk {

// Gives operators the CPU's kernel. Only for kernels that CUDA shares: those touch data only through
// other operators and through dispatch stubs, which must then be filled.
void shared_kernels(torch::Library& library, std::initializer_list<const char*> names);

// Registers the out= form of a functional operator, as that operator and then a copy.
void out_by_copy(torch::Library& library, const char* functional);

// An operator without a meta class, and its out= form.
void unstructured(torch::Library& library, const char* functional, auto kernel) {
  library.impl(functional, kernel);
  out_by_copy(library, functional);
}

namespace detail {

struct Variants {
  std::string in_place;  // empty if there is none
  std::string out;
  OverlapRefusal refusal;
};

// The overloads that take the same arguments as the functional one.
Variants find_variants(const char* functional);

// How the dispatcher passes what a meta function takes.
template <class Inner>
struct Outer : std::type_identity<Inner> {};
template <>
struct Outer<at::OptionalScalarRef> : std::type_identity<const std::optional<at::Scalar>&> {};
template <>
struct Outer<at::OptionalTensorRef> : std::type_identity<const std::optional<at::Tensor>&> {};
template <>
struct Outer<at::IOptTensorListRef> : std::type_identity<const c10::List<std::optional<at::Tensor>>&> {};

template <class Inner, class Given>
Inner to_inner(const Given& given) {
  if constexpr (std::is_same_v<Inner, at::OptionalScalarRef>) {
    return given ? Inner(&*given) : Inner();
  } else if constexpr (std::is_same_v<Inner, at::OptionalTensorRef>) {
    return given && given->defined() ? Inner(*given) : Inner();
  } else {
    return given;
  }
}

template <class Base>
class Structured final : public Base {
 public:
  explicit Structured(Outputs& outputs) : outputs_(outputs) {}

  const at::Tensor& maybe_get_output(int64_t index) override {
    return kMetaCopiesBias ? decoy_ : outputs_[index];
  }

  void set_output_strided(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                          c10::TensorOptions options TORCH_VK_NAMES(at::DimnameList /*names*/)) override {
    set(index, sizes, strides, options, true);
  }

  void set_output_raw_strided(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                              c10::TensorOptions options TORCH_VK_NAMES(at::DimnameList /*names*/)) override {
    set(index, sizes, strides, options, false);
  }

 private:
  // That copy could overwrite an input, and the kernel reads the bias itself. So it goes to a tensor without
  // data.
  static constexpr bool kMetaCopiesBias = std::is_same_v<Base, at::meta::structured_baddbmm>;

  void set(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::TensorOptions options,
           bool exact) {
    outputs_.prepare(index, sizes, strides, options, exact);
    if constexpr (kMetaCopiesBias) decoy_ = at::empty(sizes, options.device(c10::kMeta));
    if constexpr (std::is_base_of_v<at::TensorIteratorBase, Base>) {
      Base::set_output_raw_strided(index, sizes, strides, options TORCH_VK_NAMES(at::DimnameList()));
    }
  }

  Outputs& outputs_;
  at::Tensor decoy_;
};

template <size_t, class T>
using Repeat = T;

template <class... Tensors>
using Returned = std::conditional_t<sizeof...(Tensors) == 1, std::tuple_element_t<0, std::tuple<Tensors...>>,
                                    std::tuple<Tensors...>>;

// Instantiated once for each signature, not for each operator, which keeps the build short.
template <size_t... Index, class First, class... Rest>
void register_variants(torch::Library& library, const char* name, std::index_sequence<Index...> /*outputs*/,
                       const std::function<void(Outputs&, First, Rest...)>& run) {
  const Variants variants = find_variants(name);
  library.impl(name, [run](First first, Rest... rest) -> Returned<Repeat<Index, at::Tensor>...> {
    Outputs outputs(Outputs::Mode::kFunctional, {});
    run(outputs, first, rest...);
    return {outputs.finish(Index)...};
  });
  library.impl(variants.out.c_str(),
               [run, works_in_place = !variants.in_place.empty(), refusal = variants.refusal](
                   First first, Rest... rest,
                   Repeat<Index, at::Tensor&>... out) -> Returned<Repeat<Index, at::Tensor&>...> {
                 Outputs outputs(Outputs::Mode::kOut, {out...}, works_in_place, refusal);
                 run(outputs, first, rest...);
                 (outputs.finish(Index), ...);
                 return {out...};
               });
  if constexpr (sizeof...(Index) == 1 && std::is_same_v<First, const at::Tensor&>) {
    if (variants.in_place.empty()) return;
    library.impl(variants.in_place.c_str(), [run](at::Tensor& self, Rest... rest) -> at::Tensor& {
      Outputs outputs(Outputs::Mode::kInPlace, {self}, /*works_in_place=*/true);
      run(outputs, self, rest...);
      outputs.finish(0);
      return self;
    });
  }
}

// `implement` gets the operator object, the result of its meta function, the outputs and the arguments.
template <class Base, size_t kOutputs, class Result, class Owner, class... Args>
void register_structured(torch::Library& library, const char* name, Result (Owner::* /*meta*/)(Args...),
                         auto implement) {
  const std::function run = [implement](Outputs& outputs, typename Outer<Args>::type... args) {
    Structured<Base> op(outputs);
    // An iterator holds its outputs itself, so its kernel copies the inputs that they overlap.
    if constexpr (!std::is_base_of_v<at::TensorIteratorBase, Base>) outputs.keep_apart_from(args...);
    if constexpr (std::is_void_v<Result>) {
      op.meta(to_inner<Args>(args)...);
      implement(op, nullptr, outputs, to_inner<Args>(args)...);
    } else {
      implement(op, op.meta(to_inner<Args>(args)...), outputs, to_inner<Args>(args)...);
    }
  };
  register_variants(library, name, std::make_index_sequence<kOutputs>(), run);
}

template <size_t kOutputs>
void with_outputs(const Outputs& outputs, const auto& visit) {
  [&]<size_t... Index>(std::index_sequence<Index...>) {
    visit(outputs[Index]...);
  }(std::make_index_sequence<kOutputs>());
}

}  // namespace detail

// Registers the functional, in-place and out= forms of a structured operator, given the functional one's
// name and its at::meta class. `kernel` takes one of:
//   (the meta function's arguments..., outputs...), where an output may have any strides, and overlaps
//     no argument, unless it is the first and the operator has an in-place form;
//   (iterator, the meta function's arguments...) or (iterator, its precomputed values), on TensorIterator.
template <class Meta, size_t kOutputs = 1>
void structured(torch::Library& library, const char* name, auto kernel) {
  using Kernel = decltype(kernel);
  detail::register_structured<Meta, kOutputs>(
      library, name, &Meta::meta,
      [kernel](Meta& op, const auto& precomputed, const Outputs& outputs, const auto&... args) {
        if constexpr (std::is_invocable_v<Kernel, Meta&, decltype(args)...>) {
          kernel(op, args...);
        } else if constexpr (std::is_invocable_v<Kernel, Meta&, decltype(precomputed)>) {
          kernel(op, precomputed);
        } else {
          detail::with_outputs<kOutputs>(outputs, [&](const auto&... out) { kernel(args..., out...); });
        }
      });
}

// The same for an at::native class whose `impl` CUDA shares with the CPU. Its stubs must be filled.
template <class Native, size_t kOutputs = 1>
void structured(torch::Library& library, const char* name) {
  detail::register_structured<Native, kOutputs>(
      library, name, &Native::meta,
      [](Native& op, std::nullptr_t, const Outputs& outputs, const auto&... args) {
        detail::with_outputs<kOutputs>(outputs, [&](const auto&... out) { op.impl(args..., out...); });
      });
}

// Fills a dispatch stub with a function or a lambda that captures nothing.
template <class Stub>
void set_stub(Stub& stub, typename Stub::FnPtr kernel) {
  stub.set_privateuse1_dispatch_ptr(kernel);
}

}  // namespace torch_vk
