// Convolutions, plain and transposed: their shapes, checks and gradients.
#include <ATen/div_rtn.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "ops/spatial/convolve.h"

namespace torch_vk::convolution_ops {
namespace {

using namespace spatial;

constexpr const char* kName = "convolution";

void solve(const Convolution& it, Unknown unknown) {
  if (!it.has_thin_groups()) return solve_by_product(it, unknown);
  if (!try_in_strips(it, unknown)) solve_directly(it, unknown);
}

// The operator's arguments, checked.
class Layer {
 public:
  Layer(const at::Tensor& input, const at::Tensor& weight, c10::IntArrayRef stride, c10::IntArrayRef padding,
        c10::IntArrayRef dilation, bool transposed, c10::IntArrayRef output_padding, int64_t groups)
      : input_(input), weight_(weight), transposed_(transposed), groups_(groups) {
    check_dtype(kName, input.scalar_type(), kRealNumbers);
    TORCH_CHECK(input.dtype() == weight.dtype(), kName, ": Input type (", input.scalar_type(),
                ") and weight type (", weight.scalar_type(), ") should be the same");
    TORCH_CHECK(input.dim() > 2 && input.dim() == weight.dim() && groups > 0 &&
                    weight.size(0) % groups == 0 && weight.numel() > 0 &&
                    input.size(1) == (transposed ? weight.size(0) : weight.size(1) * groups),
                kName, ": a weight of shape ", weight.sizes(), " in ", groups,
                " groups does not fit an input of shape ", input.sizes());
    const size_t rank = input.dim() - 2;
    windows_ = make_windows(kName, rank, weight.sizes().slice(2), stride, padding, dilation);
    TORCH_CHECK(!transposed || output_padding.size() == rank, kName, ": output_padding must be ", rank,
                " numbers");
    output_sizes_ = {input.size(0), transposed ? weight.size(1) * groups : weight.size(0)};
    for (size_t axis = 0; axis < rank; ++axis) {
      const Window& it = windows_[axis];
      const int64_t size = input.sizes()[axis + 2];
      const int64_t overhang = it.span() - 2 * it.padding;
      TORCH_CHECK(!transposed || output_padding[axis] < std::max(it.stride, it.dilation), kName,
                  ": output padding must be smaller than either stride or dilation, but got ",
                  output_padding);
      output_sizes_.push_back(transposed ? (size - 1) * it.stride + overhang + output_padding[axis]
                                         : div_rtn(size - overhang, it.stride) + 1);
      TORCH_CHECK(output_sizes_.back() >= (transposed ? 0 : 1), kName,
                  ": Output size is too small for an input of shape ", input.sizes());
    }
  }

  at::Tensor output(const at::Tensor& bias, const at::Tensor& room = {}) const {
    if (bias.defined()) check_tensor(kName, "a bias", bias, output_sizes_[1], input_.scalar_type());
    at::Tensor output = room.defined() ? room : fresh(output_sizes_);
    check_tensor(kName, "an output", output, output_sizes_, input_.scalar_type());
    solve(arrange(input_, weight_, output, bias), transposed_ ? Unknown::kImage : Unknown::kResponse);
    return output;
  }

  std::tuple<at::Tensor, at::Tensor, at::Tensor> gradients(const at::Tensor& grad,
                                                           std::array<bool, 3> wanted) const {
    check_tensor(kName, "a gradient", grad, output_sizes_, input_.scalar_type());
    const at::Tensor input = wanted[0] ? fresh(input_.sizes()) : at::Tensor();
    const at::Tensor weight = wanted[1] ? fresh(weight_.sizes()) : at::Tensor();
    if (wanted[0])
      solve(arrange(input, weight_, grad, {}), transposed_ ? Unknown::kResponse : Unknown::kImage);
    if (wanted[1]) solve(arrange(input_, weight, grad, {}), Unknown::kFilters);
    c10::DimVector others{0};
    for (int64_t dim = 2; dim < grad.dim(); ++dim) others.push_back(dim);
    return {input, weight, wanted[2] ? grad.sum(others, false, grad.scalar_type()) : at::Tensor()};
  }

 private:
  Convolution arrange(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& output,
                      const at::Tensor& bias) const {
    return {transposed_ ? output : input, weight, transposed_ ? input : output, bias, windows_, groups_};
  }

  at::Tensor fresh(c10::IntArrayRef sizes) const {
    return new_tensor(sizes, input_.scalar_type(), input_.device(), format_of_results(input_, weight_));
  }

  at::Tensor input_;
  at::Tensor weight_;
  bool transposed_;
  int64_t groups_;
  Windows windows_;
  c10::DimVector output_sizes_;
};

at::Tensor forward(const at::Tensor& input, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                   c10::IntArrayRef stride, c10::IntArrayRef padding, c10::IntArrayRef dilation,
                   bool transposed, c10::IntArrayRef output_padding, int64_t groups) {
  return Layer(input, weight, stride, padding, dilation, transposed, output_padding, groups)
      .output(bias.value_or(at::Tensor()));
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> backward(const at::Tensor& grad, const at::Tensor& input,
                                                        const at::Tensor& weight, c10::IntArrayRef stride,
                                                        c10::IntArrayRef padding, c10::IntArrayRef dilation,
                                                        bool transposed, c10::IntArrayRef output_padding,
                                                        int64_t groups, std::array<bool, 3> wanted) {
  return Layer(input, weight, stride, padding, dilation, transposed, output_padding, groups)
      .gradients(grad, wanted);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("convolution_overrideable", forward);
  m.impl("convolution_backward_overrideable", backward);
}

}  // namespace torch_vk::convolution_ops

namespace torch_vk::spatial {

void convolve_into(const at::Tensor& out, const at::Tensor& input, const at::Tensor& weight,
                   const std::optional<at::Tensor>& bias, const std::vector<int64_t>& stride,
                   const std::vector<int64_t>& padding, const std::vector<int64_t>& dilation,
                   int64_t groups) {
  convolution_ops::Layer(input, weight, stride, padding, dilation, /*transposed=*/false, {}, groups)
      .output(bias.value_or(at::Tensor()), out);
}

// Channels are last if they are in either argument; but not for 3-D doubles, as on the CPU.
c10::MemoryFormat format_of_results(const at::Tensor& input, const at::Tensor& weight) {
  if (input.dim() == 5 && input.scalar_type() == c10::kDouble) return c10::MemoryFormat::Contiguous;
  const c10::MemoryFormat format = input.suggest_memory_format();
  return format == c10::MemoryFormat::Contiguous ? weight.suggest_memory_format() : format;
}

}  // namespace torch_vk::spatial
