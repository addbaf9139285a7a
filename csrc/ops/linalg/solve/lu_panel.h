// Gaussian elimination with LAPACK's row pivoting, on matrices that are small or narrow.
#pragma once

#include "ops/linalg/common/matrices.h"

namespace torch_vk::linalg {

struct Pivoting {
  at::Tensor pivots;  // of the panel's columns, counted from 1 in the whole matrix
  at::Tensor infos;   // (batch); what it holds counts only if `start` is not 0
  int64_t start;      // the panel's first row and column
  bool exchanges;
};

// `factors` may be `panel`. If SmallMatrices do not hold the panel, it has at least as many rows as columns.
void factor_panel(const at::Tensor& panel, const at::Tensor& factors, const Pivoting& pivoting);

// Exchanges the rows of one column as `pivots` say, whose first one is for row `first`; or undoes that.
void exchange(const Array& a, const Array& pivots, Value batch, Value column, Value first, Value undo);
void exchange_rows(const char* name, const at::Tensor& matrices, const at::Tensor& pivots, int64_t start,
                   bool undo);

}  // namespace torch_vk::linalg
