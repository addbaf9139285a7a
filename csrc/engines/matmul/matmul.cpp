#include "backend/allocator.h"
#include "engines/matmul/matmul_kernels.h"

namespace torch_vk {

Matmul::Matmul(const char* name, c10::Device device, const Shape& shape, ScalarType dtype)
    : Launch(name, device), shape_(shape), dtype_(dtype) {
  specialize(compute_type(dtype));
  TORCH_CHECK(std::max({shape.rows, shape.columns}) < INT32_MAX - 256, name,
              ": a matrix has too many rows or columns");
}

void Matmul::run(Factor left, Factor right, Epilogue store) {
  const matmul::Product product{shape_, dtype_, left, right, store};
  if (product.results() == 0) return;
  for (const void* formula : {left.identity(), right.identity(), store.identity()}) specialize(formula);
  const auto [shorter, longer] = std::minmax(shape_.rows, shape_.columns);
  const bool thin = plans_for_gpu() ? shorter <= 4 || longer <= 12 : shape_.columns < 4;

  if (matmul::residues_pay(*this, product)) {
    matmul::multiply_by_residues(*this, product);
  } else if (thin || emulates(dtype_)) {
    // Emulated arithmetic dwarfs the loads, so it gains nothing from their reuse.
    matmul::multiply_by_dots(*this, product);
  } else if (plans_for_gpu()) {
    matmul::multiply_by_tiles(*this, product);
  } else {
    matmul::multiply_by_strips(*this, product);
  }
}

namespace matmul {

int64_t longest_sum(const Launch& launch) {
  return launch.capabilities().cuts_long_loops ? 1 << 13 : 1 << 15;
}

Parts::Parts(Launch& launch, const Product& product, int64_t jobs, int64_t jobs_to_fill)
    : product_(product),
      length_(std::clamp<int64_t>(ceil_div(product.shape.depth, ceil_div(jobs_to_fill, jobs) * 64) * 64,
                                  launch.plans_for_gpu() ? 256 : 1024, longest_sum(launch))),
      count_(std::max<int64_t>(ceil_div(product.shape.depth, length_), 1)),
      step_(launch.index(length_)),
      depth_(launch.index(product.shape.depth)) {
  const Matmul::Shape& shape = product.shape;
  partial_ = launch.writes(count_ == 1 ? at::Tensor()
                                       : new_tensor({count_, shape.batches, shape.rows, shape.columns},
                                                    product.sum_type(), launch.device()));
  length_ = std::min(length_, shape.depth);
}

void Parts::store(Value part, Value batch, Value row, Value column, Value sum) const {
  if (partial_.defined()) return partial_.store({part, batch, row, column}, sum);
  product_.store(batch, row, column, sum);
}

void Parts::merge(Launch& launch) const {
  if (count_ == 1) return;
  const Divisor rows = launch.divisor(product_.shape.rows);
  const Divisor columns = launch.divisor(product_.shape.columns);
  const Value results = launch.index(product_.results());
  launch.dispatch({ceil_div(product_.results(), 128), 128, static_cast<double>(count_)}, [&] {
    const Value item = global_index();
    when(item < results, [&] {
      Variable sum(convert(0, product_.sum_type()));
      loop(0, partial_.size(0), [&](Value part) { sum += partial_.pointer().load(part * results + item); });
      const auto [strip, column] = columns.divmod(item);
      const auto [batch, row] = rows.divmod(strip);
      product_.store(batch, row, column, sum);
    });
  });
}

Tiles::Tiles(Launch& launch, const Product& product, int height, int width)
    : launch_(launch),
      product_(product),
      height_(launch.specialize(height)),
      width_(launch.specialize(width)),
      count_(product.shape.batches * ceil_div(product.shape.rows, height) *
             ceil_div(product.shape.columns, width)),
      parts_(launch, product, count_, launch.plans_for_gpu() ? 256 : 4),
      rows_(launch.index(product.shape.rows)),
      columns_(launch.index(product.shape.columns)) {}

void Tiles::run(int threads, int depth, Keyed<void(const Place&)> formula) {
  Launch stage = launch_;
  const Divisor across = stage.divisor(ceil_div(product_.shape.columns, width_));
  const Divisor down = stage.divisor(ceil_div(product_.shape.rows, height_));
  const Divisor batches = stage.divisor(product_.shape.batches);
  stage.specialize(formula.identity());
  const double rounds = static_cast<double>(parts_.length()) / stage.specialize(depth);
  stage.dispatch({count_ * parts_.count(), static_cast<uint32_t>(threads), rounds}, [&] {
    const auto [strip, tile_column] = across.divmod(group_index());
    const auto [matrix, tile_row] = down.divmod(strip);
    const auto [part, batch] = batches.divmod(matrix);
    formula({part, batch, tile_row * literal(height_), tile_column * literal(width_)});
  });
  parts_.merge(launch_);
}

}  // namespace matmul
}  // namespace torch_vk
