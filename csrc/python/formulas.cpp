// Value and its statements, for formulas that Python writes. See expr/ for their meanings.
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "engines/matmul/units.h"
#include "expr/code.h"
#include "launch/launch.h"
#include "python/parts.h"

namespace torch_vk {
namespace formula_bindings {
namespace {

namespace py = pybind11;
using Body = std::function<void()>;
using Numbers = std::vector<Value>;

void bind_value(py::module_& m) {
  using Binary = Value (*)(Value, Value);
  py::class_<Value> value(m, "Value");
  value.def(py::init([](const py::int_& number) { return literal(number.cast<int64_t>()); }))
      .def(py::init([](const py::float_& number) { return literal(number.cast<double>()); }))
      .def_property_readonly("dtype", &Value::type)
      .def("__neg__", [](Value x) { return -x; })
      .def("__invert__", [](Value x) { return ~x; })
      .def("__bool__",
           [](Value /*x*/) -> bool { throw py::type_error("a Value is known only on the device"); });
  py::implicitly_convertible<py::int_, Value>();
  py::implicitly_convertible<py::float_, Value>();
  const std::initializer_list<std::pair<std::string, Binary>> arithmetic{
      {"add", operator+},     {"sub", operator-},    {"mul", operator*}, {"truediv", operator/},
      {"mod", operator%},     {"and", operator&},    {"or", operator|},  {"xor", operator^},
      {"lshift", operator<<}, {"rshift", operator>>}};
  for (const auto& [name, function] : arithmetic) {
    value.def(("__" + name + "__").c_str(), function);
    value.def(("__r" + name + "__").c_str(),
              [function = function](Value b, Value a) { return function(a, b); });
  }
  const std::initializer_list<std::pair<const char*, Binary>> comparisons{{"equals", operator==},
                                                                          {"__lt__", operator<},
                                                                          {"__le__", operator<=},
                                                                          {"__gt__", operator>},
                                                                          {"__ge__", operator>=}};
  for (const auto& [name, function] : comparisons) value.def(name, function);

  const std::initializer_list<std::pair<const char*, Value (*)(Value)>> unary{
      {"abs", abs},     {"floor", floor}, {"ceil", ceil},         {"trunc", trunc},    {"round", round},
      {"isnan", isnan}, {"isinf", isinf}, {"isfinite", isfinite}, {"signbit", signbit}};
  for (const auto& [name, function] : unary) m.def(name, function);
  const std::initializer_list<std::pair<const char*, Binary>> binary{
      {"minimum", minimum}, {"maximum", maximum}, {"pow", pow}, {"ldexp", ldexp}, {"is_within", is_within}};
  for (const auto& [name, function] : binary) m.def(name, function);
  m.def("convert", convert)
      .def("cast", torch_vk::cast)
      .def("select", torch_vk::select)
      .def("multiply_add", multiply_add);
  m.def("elementary", elementary);
  m.def("call", [](const char* name, const Numbers& arguments) { return call(name, arguments); });
  m.def("call", [](ScalarType result, const std::string& name, const Numbers& arguments) {
    return call(result, name, arguments);
  });
}

void bind_statements(py::module_& m) {
  py::class_<Variable>(m, "Variable")
      .def(py::init<Value>())
      .def("get", [](const Variable& it) { return Value(it); })
      .def("set", [](Variable& it, Value next) { it = next; });
  py::class_<LocalArray>(m, "LocalArray")
      .def(py::init([](ScalarType type, int64_t length, bool shared) {
        return LocalArray(shared ? LocalArray::kWorkgroup : LocalArray::kThread, type, length);
      }))
      .def("__getitem__", &LocalArray::operator[])
      .def("__setitem__", &LocalArray::set);
  m.def("when", [](Value condition, const Body& then) { when(condition, then); });
  m.def("when",
        [](Value condition, const Body& then, const Body& otherwise) { when(condition, then, otherwise); });
  m.def("loop_while",
        [](const std::function<Value()>& condition, const Body& body) { loop_while(condition, body); });
  // The watchdog counts each round.
  m.def("repeat", [](int count, const std::function<void(Value)>& body) {
    const double before = code().cost();
    loop(0, literal(count), body);
    code().add_cost((code().cost() - before) * (count - 1));
  });
  m.def("outside_main_loop", [](const Body& body) { outside_main_loop(body); });
  m.def("thread_index", thread_index).def("swap_with_neighbour", swap_with_neighbour).def("barrier", barrier);
  m.def("fault_unless", fault_unless);
  m.def("check_index", [](Value index, Value size) { check_index(index, size); });
  m.def("make_coherent", [] { code().coherent = true; });
}

void bind_memory(py::module_& m) {
  py::class_<Pack>(m, "Pack")
      .def(py::init([](ScalarType dtype, const Numbers& elements) {
        Pack pack(dtype);
        pack.fill(static_cast<int>(elements.size()), [&](int lane) { return elements[lane]; });
        return pack;
      }))
      .def_static("of_words",
                  [](ScalarType dtype, const Numbers& words) {
                    Pack pack(dtype);
                    pack.assign_words(words);
                    return pack;
                  })
      .def("__getitem__", &Pack::operator[])
      .def("word", &Pack::word)
      .def("insert", &Pack::insert)
      .def("assign", [](const Pack& it, const Pack& other) { it.assign(other.glsl()); })
      .def("load",
           [](const Pack& it, const Pointer& from, int count) { it.assign(from.load_raw({}, count)); })
      .def("store", [](const Pack& it, const Pointer& to, int count) { to.store_raw({}, count, it.glsl()); });
  py::class_<PackArray>(m, "PackArray")
      .def(py::init([](ScalarType dtype, int length) { return PackArray(Pointer({}, dtype), length); }))
      .def("__getitem__", &PackArray::operator[]);
  py::class_<Pointer>(m, "Pointer")
      .def(py::init<Value, ScalarType>())
      .def("load", [](const Pointer& it) { return it.load({}); })
      .def("store", [](const Pointer& it, Value x) { it.store({}, x); })
      .def("atomic_add", [](const Pointer& it, Value x) { it.atomic_add({}, x); });
}

void bind_units(py::module_& m) {
  using matmul::Fragments;
  using matmul::SharedTile;
  using matmul::UnitShape;
  py::class_<UnitShape>(m, "UnitShape")
      .def(py::init([](ScalarType dtype) { return UnitShape(code().capabilities, dtype); }))
      .def_readonly("rows", &UnitShape::rows)
      .def_readonly("columns", &UnitShape::columns)
      .def_readonly("depth", &UnitShape::depth)
      .def_readonly("threads", &UnitShape::threads)
      .def_readonly("width", &UnitShape::width)
      .def("declare", matmul::declare_units)
      .def("tile_bytes", SharedTile::bytes);
  py::class_<SharedTile>(m, "SharedTile")
      .def(py::init<const UnitShape&, int, int>())
      .def("put", &SharedTile::put);
  py::class_<Fragments>(m, "Fragments")
      .def(py::init([](int role, int count) { return Fragments(static_cast<Fragments::Role>(role), count); }))
      .def("load",
           py::overload_cast<Value, const SharedTile&, Value, Value, bool>(&Fragments::load, py::const_))
      .def("clear", &Fragments::clear)
      .def("add_product", &Fragments::add_product)
      .def("store", &Fragments::store);
  m.def("each_step",
        [](int count, const std::function<void(Value)>& body) { matmul::each_step(count, body); });
  m.def("subgroup_index", matmul::subgroup_index);
}

}  // namespace
}  // namespace formula_bindings

void bind_formulas(pybind11::module_& module) {
  formula_bindings::bind_value(module);
  formula_bindings::bind_statements(module);
  formula_bindings::bind_memory(module);
  formula_bindings::bind_units(module);
}

}  // namespace torch_vk
