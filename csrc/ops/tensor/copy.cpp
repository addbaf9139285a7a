// Copies and casts: within a device, and to and from the host.
#include <ranges>

#include "backend/operators/overlap.h"
#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "backend/runtime/devices.h"
#include "backend/runtime/graph.h"
#include "backend/runtime/pinned.h"
#include "backend/runtime/streams.h"
#include "backend/runtime/transfer.h"
#include "engines/elementwise/map.h"
#include "launch/deferred.h"

namespace torch_vk::copy_ops {
namespace {

bool is_lazy(const at::Tensor& tensor) { return tensor.is_conj() || tensor.is_neg(); }

bool same_meaning(const at::Tensor& a, const at::Tensor& b) {
  return a.dtype() == b.dtype() && a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

// Whether both fill one run of memory, in the same order.
bool same_run(const at::Tensor& a, const at::Tensor& b) {
  if (a.sizes() != b.sizes() || !a.is_non_overlapping_and_dense()) return false;
  return std::ranges::all_of(std::views::iota(int64_t{0}, a.dim()),
                             [&](int64_t d) { return a.size(d) == 1 || a.stride(d) == b.stride(d); });
}

// The memory from a tensor's first element to its last.
at::Tensor run_of(const at::Tensor& tensor) {
  int64_t extent = 1;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) extent += (tensor.size(dim) - 1) * tensor.stride(dim);
  return tensor.as_strided(extent, 1);
}

void copy_on_device(const at::Tensor& to, const at::Tensor& from) {
  const bool verbatim = same_meaning(to, from);
  if (verbatim && same_run(to, from)) {
    const AddressesInUse addresses;
    const uint64_t target = device_address(to, to.nbytes(), true);
    const uint64_t source = device_address(from, to.nbytes(), false);
    if (target != source) copy_bytes(to.device().index(), target, source, to.nbytes());
    return;
  }
  Map map("copy", to);
  const Value x = map.input(verbatim ? bits(from) : from);
  const Output y = map.output(verbatim ? bits(to) : to);
  map.run([&] { y.store(x); });
}

// The narrower dtype crosses the bus. The device makes every cast from float to integer, though,
// since hosts differ where C++ leaves those undefined.
ScalarType wire_dtype(const at::Tensor& to, const at::Tensor& from) {
  const bool truncates = c10::isIntegralType(to.scalar_type(), /*includeBool=*/false) &&
                         !c10::isIntegralType(from.scalar_type(), /*includeBool=*/true);
  const bool cast_first = truncates ? to.is_cpu() : to.itemsize() < from.itemsize();
  return cast_first ? to.scalar_type() : from.scalar_type();
}

// One side is the host. Gaps are squeezed out before the bus, and broadcasts are made after it.
void copy_across(const at::Tensor& to, const at::Tensor& from) {
  Graph* const graph = from.is_cpu() ? Graph::capturing(to.device().index()) : nullptr;
  if (graph != nullptr) return graph->add_upload(to, from, copy_across);
  await_copies((to.is_cpu() ? to : from).storage(), to.is_cpu());
  const ScalarType wire = wire_dtype(to, from);
  const auto can_travel = [&](const at::Tensor& it) {
    return it.is_cpu() || (it.scalar_type() == wire && !is_lazy(it));
  };

  at::Tensor sent = without_broadcast(from);
  if (!can_travel(sent) || run_of(sent).numel() > sent.numel()) sent = at::empty_like(sent, wire).copy_(sent);
  const at::Tensor run = run_of(sent);
  const bool direct = can_travel(to) && same_run(to, sent);
  const at::Tensor landing = direct ? run_of(to) : at::empty(run.sizes(), to.options().dtype(wire));
  (to.is_cpu() ? download : upload)(landing, run);
  if (!direct) to.copy_(landing.as_strided(sent.sizes(), sent.strides()));
}

// On a side stream, pinned memory without gaps crosses as it lies, and the device does the rest.
bool start_copy_across(const at::Tensor& to, const at::Tensor& from) {
  const at::Tensor host = to.is_cpu() ? to : without_broadcast(from);
  const at::Tensor& held = to.is_cpu() ? from : to;
  const c10::DeviceIndex index = held.device().index();
  if (current_stream(index).id() == kDefaultStream || Graph::capturing(index) != nullptr || is_lazy(host) ||
      !host.is_non_overlapping_and_dense() || !is_pinned(host.const_data_ptr())) {
    return false;
  }
  const bool direct = same_meaning(host, held) && same_run(host, held);
  const at::Tensor twin =
      direct ? held : new_tensor(host.sizes(), host.strides(), host.scalar_type(), held.device());
  if (to.is_cpu()) {
    if (!direct) twin.copy_(from);
    DeferredWork::settle();
    return start_transfer(run_of(host), run_of(twin));
  }
  if (!start_transfer(run_of(twin), run_of(host))) return false;
  if (!direct) to.copy_(twin);
  return true;
}

at::Tensor& copy(at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  TORCH_CHECK(!self._is_zerotensor(),
              "ZeroTensors are immutable. Please materialize the tensor using `.clone()`.");
  if (source._is_zerotensor()) return self.zero_();
  if (self.is_meta()) return self;
  TORCH_CHECK_NOT_IMPLEMENTED(!source.is_meta(), "Cannot copy out of meta tensor; no data!");
  if (same_meaning(self, source) && self.is_alias_of(source) &&
      self.storage_offset() == source.storage_offset() && self.sizes() == source.sizes() &&
      self.strides() == source.strides()) {
    return self;
  }
  // Only for its checks of broadcasting and overlap.
  at::TensorIteratorConfig()
      .add_output(self)
      .add_const_input(source)
      .resize_outputs(false)
      .check_all_same_dtype(false)
      .check_all_same_device(false)
      .build();
  if (self.numel() == 0) return self;
  if (source.is_complex() && !self.is_complex() && self.scalar_type() != c10::kBool) {
    TORCH_WARN_ONCE("Casting complex values to real discards the imaginary part");
  }

  DeferredWork::settle();
  if (self.device() == source.device()) {
    copy_on_device(self, *elementwise_apart_from(self, source));
  } else if (self.is_cpu() || source.is_cpu()) {
    if (!non_blocking || !start_copy_across(self, source)) copy_across(self, source);
  } else {
    self.copy_(without_broadcast(source).cpu());
  }
  return self;
}

c10::Scalar item(const at::Tensor& self) {
  TORCH_CHECK(self.numel() > 0, "_local_scalar_dense: Empty tensor not supported");
  DeferredWork::settle();
  alignas(16) std::array<std::byte, 16> element{};
  download_element(element.data(), self.numel() == 1 ? self : self.as_strided({}, {}));
  return at::native::_local_scalar_dense_cpu(at::from_blob(element.data(), {}, self.scalar_type()));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("copy_", copy);
  m.impl("_local_scalar_dense", item);
}

}  // namespace torch_vk::copy_ops
