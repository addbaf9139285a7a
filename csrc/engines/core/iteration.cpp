#include "engines/core/iteration.h"

#include <c10/util/accumulate.h>

#include <bit>

#include "tune/heuristics.h"

namespace torch_vk {

DimSet dim_set(c10::IntArrayRef dims, size_t rank) {
  DimSet set;
  for (const int64_t dim : dims) set.set(c10::maybe_wrap_dim(dim, static_cast<int64_t>(rank)));
  return set;
}

Iteration::Iteration(const char* name, c10::Device device, c10::IntArrayRef shape)
    : Launch(name, device), shape_(shape) {
  TORCH_CHECK(shape.size() <= DimSet().size(), name, ": tensors on vk have at most 64 dimensions");
}

Iteration::StridedOperand& Iteration::add_operand(const Operand& operand, DimSet skipped) {
  StridedOperand& strided = operands_.emplace_back();
  strided.strides.resize(shape_.size());
  const auto missing = static_cast<int64_t>(shape_.size() - operand.sizes.size());
  for (size_t own = 0; own < operand.sizes.size(); ++own) {
    const int64_t dim = static_cast<int64_t>(own) + missing;
    if (operand.sizes[own] == 1 || (dim >= 0 && skipped[dim])) continue;
    TORCH_CHECK(dim >= 0 && operand.sizes[own] == shape_[dim], name(), ": a tensor of shape ", operand.sizes,
                " does not broadcast to ", c10::IntArrayRef(shape_));
    strided.strides[dim] = operand.strides[own];
  }
  return strided;
}

Value Iteration::handle(bool element, ScalarType type) const {
  return {Value::Source::kBound, 2 * (static_cast<int64_t>(operands_.size()) - 1) + (element ? 1 : 0), type};
}

Value Iteration::input(const Operand& operand, ScalarType cast_to) {
  if (operand.tensor != nullptr && operand.tensor->is_cpu() && operand.tensor->dim() == 0) {
    if (operand.dtype == cast_to && !operand.conj && !operand.neg) {
      return raw_scalar(operand.tensor->const_data_ptr(), cast_to);
    }
    return cast_scalar(at::Tensor(*operand.tensor).item(), cast_to);
  }
  const Pointer start = pointer(operand, false);
  if (!start.defined()) return {};
  StridedOperand& strided = add_operand(operand, {});
  strided.pointer = start;
  strided.address = last_address();
  strided.cast_to = specialize(cast_to);
  return handle(true, cast_to);
}

Output Iteration::output(const Operand& operand) {
  const Pointer start = pointer(operand, true);
  if (!start.defined()) return {};
  StridedOperand& strided = add_operand(operand, {});
  strided.pointer = start;
  strided.address = last_address();
  strided.is_output = true;
  return Output(static_cast<int64_t>(operands_.size()) - 1);
}

Array Iteration::slice(const Operand& operand, c10::IntArrayRef free_dims, bool writes) {
  const Pointer start = pointer(operand, writes);
  if (!start.defined()) return {};
  TORCH_INTERNAL_ASSERT(operand.sizes.size() == shape_.size());
  add_operand(operand, dim_set(free_dims, shape_.size()));
  Values sizes;
  Values strides;
  specialize(free_dims.size());
  for (const int64_t given : free_dims) {
    const int64_t dim = c10::maybe_wrap_dim(given, static_cast<int64_t>(shape_.size()));
    sizes.push_back(index(shape_.empty() ? 1 : operand.sizes[dim]));
    strides.push_back(index(shape_.empty() ? 0 : operand.strides[dim]));
  }
  return {start, handle(false, ScalarType::Undefined), sizes, strides};
}

Value Iteration::coordinate(int64_t dim) { return position(dim_set(dim, shape_.size())); }

Value Iteration::position(DimSet dims) {
  c10::DimVector strides(shape_.size());
  int64_t step = 1;
  for (size_t dim = shape_.size(); dim-- > 0;) {
    if (dims[dim]) strides[dim] = std::exchange(step, step * shape_[dim]);
  }
  return offset(strides);
}

Value Iteration::offset(c10::IntArrayRef strides) {
  TORCH_INTERNAL_ASSERT(strides.size() == shape_.size());
  int64_t reach = 0;
  for (size_t dim = 0; dim < shape_.size(); ++dim) reach += std::abs(strides[dim]) * (shape_[dim] - 1);
  will_reach(reach);
  operands_.emplace_back().strides = c10::DimVector(strides);
  specialize(operands_.size());
  return handle(false, ScalarType::Undefined);
}

void Iteration::order_as(const Operand& operand) {
  add_operand(operand, {}).leads = true;
  specialize(operands_.size());
}

bool Iteration::is_small() const {
  return c10::multiply_integers(shape_) < tune::heuristics(*this).least_specialized;
}

Iteration::Dims Iteration::coalesce(DimSet dims, bool by_output) const {
  c10::DimVector order;
  for (auto dim = static_cast<int64_t>(shape_.size()); dim-- > 0;) {
    if (dims[dim] && shape_[dim] != 1) order.push_back(dim);
  }
  const auto* const leader = std::ranges::find_if(operands_, [&](const StridedOperand& it) {
    return it.leads || (it.pointer.defined() && it.is_output == by_output);
  });
  if (leader != operands_.end()) {
    // Broadcast dims go last.
    std::ranges::sort(order, {},
                      [&](int64_t dim) { return std::pair(leader->strides[dim] - uint64_t{1}, -dim); });
  }

  Dims merged;
  for (const int64_t dim : order) {
    merged.count *= shape_[dim];
    const bool continues =
        !merged.sizes.empty() && std::ranges::all_of(operands_, [&](const StridedOperand& it) {
          return it.strides[dim] == it.strides[merged.origins.back()] * merged.sizes.back();
        });
    if (continues) {
      merged.sizes.back() *= shape_[dim];
    } else {
      merged.sizes.push_back(shape_[dim]);
      merged.origins.push_back(dim);
    }
  }
  return merged;
}

Iteration::Dims Iteration::Dims::in_blocks(c10::IntArrayRef sides) const {
  Dims blocks = *this;
  for (size_t dim = 0; dim < sides.size(); ++dim) blocks.sizes[dim] = ceil_div(sizes[dim], sides[dim]);
  blocks.count = c10::multiply_integers(blocks.sizes);
  return blocks;
}

Iteration::Walk::Walk(Iteration& iteration, const Dims& dims, size_t least_rank)
    : rank_(iteration.specialize(std::bit_ceil(std::max(dims.sizes.size(), least_rank)))) {
  const size_t given = dims.sizes.size();
  for (size_t dim = 0; dim + 1 < rank_; ++dim)
    divisors_.push_back(iteration.divisor(dim < given ? dims.sizes[dim] : 1));
  first_stride_ = iteration.index_count();
  for (const StridedOperand& strided : iteration.operands_) {
    for (size_t dim = 0; dim < rank_; ++dim)
      iteration.index(dim < given ? strided.strides[dims.origins[dim]] : 0);
  }
}

Values Iteration::Walk::coordinates(Value position) const {
  Values found;
  for (const Divisor& divisor : divisors_) {
    const auto [rest, coordinate] = divisor.divmod(position);
    found.push_back(coordinate);
    position = rest;
  }
  found.push_back(position);
  return found;
}

Value Iteration::Walk::stride(size_t strided, size_t dim) const {
  return {Value::Source::kIndex, static_cast<int64_t>(first_stride_ + strided * rank_ + dim),
          ScalarType::Undefined};
}

Value Iteration::Walk::offset(size_t strided, const Values& coordinates) const {
  Value sum = coordinates[0] * stride(strided, 0);
  for (size_t dim = 1; dim < rank_; ++dim) sum = sum + coordinates[dim] * stride(strided, dim);
  return sum;
}

Value Iteration::rounded(const StridedOperand& strided, Value loaded) const {
  return strided.cast_to == strided.pointer.dtype() ? loaded : cast(loaded, strided.cast_to);
}

Value Iteration::resolve(int64_t slot, c10::function_ref<Value(size_t strided)> offset_of) const {
  const StridedOperand& strided = operands_[slot / 2];
  const Value offset = offset_of(slot / 2);
  return slot % 2 == 0 ? offset : rounded(strided, strided.pointer.load(offset));
}

Value Iteration::offset_at(const std::vector<Place>& places, size_t strided) {
  Value sum = convert(0, code().index_type());
  for (const auto& [walk, coordinates] : places) sum = sum + walk->offset(strided, coordinates);
  return sum;
}

Binding Iteration::bind(std::vector<Place> places, std::function<Value(size_t)> staged) const {
  const auto offset_of = [places = std::move(places)](size_t strided) { return offset_at(places, strided); };
  return {[=, this, staged = std::move(staged)](int64_t slot) {
            const Value element = staged && slot % 2 == 1 ? staged(slot / 2) : Value();
            return element.defined() ? rounded(operands_[slot / 2], element) : resolve(slot, offset_of);
          },
          [=, this](int64_t strided, Value value) {
            operands_[strided].pointer.store(offset_of(strided), value);
          }};
}

}  // namespace torch_vk
