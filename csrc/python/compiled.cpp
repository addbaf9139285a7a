// What compiled code calls: fused kernels, the products that they end, and graphs.
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "backend/runtime/allocator.h"
#include "backend/runtime/devices.h"
#include "backend/runtime/graph.h"
#include "compile/function.h"
#include "compile/fused_kernel.h"
#include "expr/code.h"
#include "ops/quantized/widened_product.h"
#include "ops/spatial/convolve.h"
#include "python/parts.h"

namespace torch_vk {
namespace {

namespace py = pybind11;

using compile::Opcode;

Opcode opcode_named(const std::string& name) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"input",     "load",    "integer", "real", "constant", "formula", "index", "affine", "quotient",
       "remainder", "checked", "wrapped", "plus", "times",    "given",   "cast",  "select", "masked",
       "after",     "sum",     "prod",    "max",  "min",      "argmax",  "argmin"});
  static_assert(kNames.size() == static_cast<size_t>(Opcode::kArgmin) + 1);
  const auto place = static_cast<size_t>(std::ranges::find(kNames, name) - kNames.begin());
  TORCH_CHECK_VALUE(place < kNames.size(), "vk: a program has the unknown step ", name);
  return static_cast<Opcode>(place);
}

// From the named tuples of torch_vk/compile/program.py.
compile::Instruction instruction_from(const py::handle given, const py::function& find_formula) {
  const auto field = [&](const char* name) { return given.attr(name); };
  compile::Instruction it{opcode_named(field("step").cast<std::string>()),
                          field("dtype").cast<std::optional<ScalarType>>().value_or(ScalarType::Undefined),
                          field("operands").cast<std::vector<size_t>>(),
                          field("tensor").cast<size_t>(),
                          field("at").cast<size_t>(),
                          field("dims").cast<uint64_t>(),
                          {},
                          std::nullopt};
  if (it.opcode == Opcode::kConstant)
    it.number = cast_element(std::visit([](auto number) { return c10::Scalar(number); },
                                        field("number").cast<std::variant<int64_t, uint64_t, double>>()),
                             it.dtype);
  if (it.opcode == Opcode::kFormula) it.formula = find_formula(field("call")).cast<SettledFormula>();
  return it;
}

compile::FusedKernel make_kernel(const std::string& name, size_t rank, uint64_t along,
                                 const py::list& instructions, const py::list& stores,
                                 const py::function& find_formula) {
  compile::Program program{rank, along, {}, {}};
  for (const py::handle it : instructions) program.instructions.push_back(instruction_from(it, find_formula));
  for (const py::handle it : stores) {
    program.stores.push_back({it.attr("tensor").cast<size_t>(), it.attr("value").cast<size_t>(),
                              it.attr("at").cast<size_t>(), it.attr("offset").cast<std::optional<size_t>>(),
                              it.attr("per_row").cast<bool>()});
  }
  return {name, std::move(program)};
}

compile::Function make_function(const py::list& instructions, const compile::Ids& results, double cost,
                                const py::function& find_formula) {
  compile::Program program{0, {}, {}, {}};
  for (const py::handle it : instructions) program.instructions.push_back(instruction_from(it, find_formula));
  return {std::move(program), results, cost};
}

// A call's tensors, integers and reals.
using Arguments = std::tuple<std::vector<at::Tensor>, std::vector<int64_t>, std::vector<double>>;

compile::Call call_with(const Arguments& it) { return {std::get<0>(it), std::get<1>(it), std::get<2>(it)}; }

void run_all(const compile::FusedKernel& kernel, const std::vector<Arguments>& all) {
  std::vector<compile::Call> calls;
  std::ranges::transform(all, std::back_inserter(calls), call_with);
  kernel.run_all(calls);
}

void run_after(const compile::FusedKernel& kernel, const py::function& multiply, size_t result, bool kept,
               const Arguments& arguments) {
  const auto in_python = [&] {
    const py::gil_scoped_acquire lock;
    multiply();
  };
  kernel.run_after(in_python, result, kept, call_with(arguments));
}

std::optional<SettledFormula> trace_formula(const py::function& call,
                                            const std::vector<at::Tensor>& operands) {
  const Uncaptured now;
  return FormulaTracer::find([&] { return call().cast<at::Tensor>(); }, operands);
}

// Roughly how many simple operations it takes on the current device.
double cost_of(const SettledFormula& formula) {
  Code text({formula.name, 1, 0, 0, false}, vulkan_device(-1).capabilities());
  Values arguments;
  for (const auto& parameter : formula.parameters) arguments.push_back(text.fresh(parameter.dtype));
  formula.formula(formula.common, arguments);
  return text.cost();
}

// The dtype that each operand is cast to first.
std::map<size_t, ScalarType> operand_dtypes(const SettledFormula& formula) {
  std::map<size_t, ScalarType> dtypes;
  for (const auto& parameter : formula.parameters) {
    if (parameter.operand) dtypes[*parameter.operand] = parameter.dtype;
  }
  return dtypes;
}

void bind_fusion(py::module_& module) {
  using torch::wrap_pybind_function;
  using torch::wrap_pybind_function_no_gil;
  py::class_<SettledFormula>(module, "Formula")
      .def_readonly("result", &SettledFormula::result)
      .def_property_readonly("operand_dtypes", operand_dtypes)
      .def_property_readonly("cost", wrap_pybind_function(cost_of));
  module.def("trace_formula", wrap_pybind_function(trace_formula));
  py::class_<compile::FusedKernel>(module, "FusedKernel")
      .def(py::init(&make_kernel))
      .def("__call__", wrap_pybind_function_no_gil([](const compile::FusedKernel& kernel,
                                                      const Arguments& it) { kernel(call_with(it)); }))
      .def("run_all", wrap_pybind_function_no_gil(run_all))
      .def("run_after", wrap_pybind_function_no_gil(run_after));
  py::class_<compile::Function>(module, "Function").def(py::init(&make_function));
  module.def("scan", wrap_pybind_function_no_gil(compile::scan));
  module.def("convolve_into", wrap_pybind_function_no_gil(spatial::convolve_into));
  module.def("convolution_format", wrap_pybind_function(spatial::format_of_results));
  module.def("multiply_widened", wrap_pybind_function_no_gil(multiply_widened));
  module.def("empty_strided",
             wrap_pybind_function(
                 [](const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides, ScalarType dtype,
                    c10::DeviceIndex device) { return new_tensor(sizes, strides, dtype, {kVk, device}); }));
}

void bind_graphs(py::module_& module) {
  using torch::wrap_pybind_function;
  py::class_<Graph>(module, "Graph")
      .def(py::init())
      .def("begin_capture", wrap_pybind_function([](Graph& it, std::optional<vulkan::PoolId> pool) {
             it.begin_capture(pool);
           }))
      .def("end_capture", wrap_pybind_function([](Graph& it) { it.end_capture(); }))
      .def("replay", torch::wrap_pybind_function_no_gil([](Graph& it) { it.replay(); }))
      .def("reset", wrap_pybind_function([](Graph& it) { it.reset(); }))
      .def("pool", wrap_pybind_function([](const Graph& it) { return it.pool(); }))
      .def("describe", &Graph::describe);
  module.def("new_pool", Graph::new_pool);
  module.def("is_capturing", [] { return Graph::capturing() != nullptr; });
  module.def("refuse_in_capture",
             wrap_pybind_function([](const std::string& action) { Graph::refuse(action.c_str()); }));
  module.def("freeze_in_capture", wrap_pybind_function([](const at::Tensor& number) {
               if (Graph* const graph = Graph::capturing()) graph->freeze_number(number);
             }));
}

}  // namespace

void bind_compiled(py::module_& module) {
  bind_fusion(module);
  bind_graphs(module);
  bind_attention(module);
}

}  // namespace torch_vk
