#include "engines/matmul/units.h"

#include <bit>

#include "engines/matmul/matmul.h"
#include "expr/code.h"
#include "tune/validation.h"

namespace torch_vk {
namespace matmul {
namespace {

// Spreads a tile's rows over the banks.
constexpr int kRowPadding = 16;
constexpr double kProductCost = 32;

int element_bytes(const UnitShape& shape) { return static_cast<int>(c10::elementSize(shape.dtype)); }

std::string in_int(Value number) { return convert(number, c10::kInt).glsl(); }

}  // namespace

UnitShape::UnitShape(const vulkan::Capabilities& device, ScalarType dtype, bool wide) : dtype(dtype) {
  const vulkan::MatrixUnits& units = device.matrix_units;
  const vulkan::MatrixShape offer = dtype == c10::kHalf       ? units.float16
                                    : dtype == c10::kBFloat16 ? units.bfloat16
                                    : dtype == c10::kChar     ? units.int8
                                                              : vulkan::MatrixShape();
  const uint32_t lanes = wide ? units.wide_subgroup_size : units.subgroup_size;
  const auto [least, most] = std::minmax({offer.rows, offer.columns, offer.depth});
  constexpr uint32_t kShortestSide = 8;
  constexpr uint32_t kLongestSide = 32;
  constexpr uint32_t kMostLanes = 64;
  if (!device.features.cooperative_matrix || least < kShortestSide || most > kLongestSide || lanes == 0 ||
      lanes > kMostLanes || !std::has_single_bit(offer.rows * offer.columns * offer.depth)) {
    return;
  }
  rows = static_cast<int>(offer.rows);
  columns = static_cast<int>(offer.columns);
  depth = static_cast<int>(offer.depth);
  threads = static_cast<int>(lanes);
  width = std::min(static_cast<int>(least), pack_width(dtype));
}

std::optional<ScalarType> dtype_on_units(const Launch& launch, ScalarType dtype) {
  if (!launch.plans_for_gpu() || tune::is_switched_off(launch, tune::FastPath::kMatrixUnits)) return {};
  if (UnitShape(launch.capabilities(), dtype).rows > 0) return dtype;
  return dtype == c10::kBFloat16 ? dtype_on_units(launch, c10::kHalf) : std::nullopt;
}

SharedTile::SharedTile(const UnitShape& shape, int rows, int length)
    : shape_(shape),
      rows_(rows),
      pitch_(bytes(shape, 1, length) / element_bytes(shape) / shape.width),
      name_(code().fresh(c10::kInt).glsl()) {
  code().global(c10::str("shared uvec", std::to_string(words_in_slot()), " ", name_, "[",
                         std::to_string(rows * pitch_), "];"));
}

int SharedTile::bytes(const UnitShape& shape, int rows, int length) {
  return rows * (length * element_bytes(shape) + kRowPadding);
}

Value SharedTile::slot(Value row, Value position) const {
  return row * literal(pitch_) + split_bits(position, shape_.width).first;
}

int SharedTile::words_in_slot() const { return shape_.width * element_bytes(shape_) / 4; }

std::string SharedTile::first_word(const std::string& slot) const {
  return slot + " * " + std::to_string(words_in_slot());
}

void SharedTile::put(Value row, Value position, const Pack& pack) const {
  const std::string raw = pack.converted(shape_.dtype, shape_.width).glsl();
  const std::string at = in_int(slot(row, position));
  log_shared_access(LogKind::kSharedWrite, in_words(), first_word(at), words_in_slot());
  code().line(name_ + "[" + at + "] = " + raw + (words_in_slot() == 4 ? ";" : ".xy;"));
}

void SharedTile::put_word(Value row, Value position, const Pack& pack) const {
  const std::string word =
      in_int((position & literal(shape_.width - 1)) * literal(element_bytes(shape_)) >> 2);
  const std::string at = in_int(slot(row, position));
  log_shared_access(LogKind::kSharedWrite, in_words(), first_word(at) + " + " + word);
  code().line(name_ + "[" + at + "][" + word + "] = " + pack.glsl() + ".x;");
}

Fragments::Fragments(Role role, int count)
    : role_(role), count_(count), name_(code().fresh(c10::kInt).glsl()) {
  constexpr std::array kTypes{"LeftMatrix ", "RightMatrix ", "SumMatrix "};
  code().line(kTypes.at(role) + at(literal(count)) + ";");
}

void Fragments::load(Value number, const SharedTile& shared, Value line, Value k, bool along_k) const {
  const std::string first = in_int(along_k ? shared.slot(line, k) : shared.slot(k, line));
  const UnitShape& shape = shared.shape_;
  const int lines = role_ == kLeftFactor ? shape.rows : shape.columns;
  log_matrix_access(LogKind::kMatrixRead, shared.in_words(), shared.first_word(first),
                    shared.pitch_ * shared.words_in_slot(), along_k ? lines : shape.depth,
                    (along_k ? shape.depth : lines) * element_bytes(shape) / 4);
  code().line(c10::str(role_ == kLeftFactor ? "LOAD_LEFT(" : "LOAD_RIGHT(", at(number), ", ", shared.name_,
                       ", ", first, ", ", std::to_string(shared.pitch_),
                       along_k == (role_ == kLeftFactor) ? ", BY_ROWS);" : ", BY_COLUMNS);"));
}

void Fragments::clear() const {
  unroll(count_, [&](Value number) { code().line("CLEAR_SUMS(" + at(number) + ");"); });
}

void Fragments::add_product(Value number, const Fragments& lefts, Value left, const Fragments& rights,
                            Value right) const {
  code().line(c10::str("ADD_PRODUCT(", at(number), ", ", lefts.at(left), ", ", rights.at(right), ");"));
  code().add_cost(kProductCost);
}

void Fragments::finish_products(Value never, const LocalArray& shared) const {
  when(never, [&] {
    unroll(count_, [&](Value number) {
      code().line(c10::str(shared.glsl(), "[", number.glsl(), "] = FIRST_SUM(", at(number), ");"));
    });
  });
}

void Fragments::scale(Value number, const Fragments& factors) const {
  code().line(c10::str("SCALE_SUMS(", at(number), ", ", factors.at(0), ");"));
}

void Fragments::load(Value number, const UnitShape& shape, const LocalArray& from, Value first,
                     int pitch) const {
  log_matrix_access(LogKind::kMatrixRead, {from.glsl(), from.length()}, in_int(first), pitch, shape.rows,
                    shape.columns);
  code().line(c10::str("LOAD_SUMS(", at(number), ", ", from.glsl(), ", ", in_int(first), ", ",
                       std::to_string(pitch), ");"));
}

void Fragments::store(Value number, const UnitShape& shape, const LocalArray& to, Value first,
                      int pitch) const {
  log_matrix_access(LogKind::kMatrixWrite, {to.glsl(), to.length()}, in_int(first), pitch, shape.rows,
                    shape.columns);
  code().line(c10::str("STORE_SUMS(", at(number), ", ", to.glsl(), ", ", in_int(first), ", ",
                       std::to_string(pitch), ");"));
}

void Fragments::carry(SavedSums& saved, const UnitShape& shape, const LocalArray& through, Value first,
                      int pitch) const {
  unroll(count_, [&](Value number) {
    if (saved.saves()) store(number, shape, through, first, pitch);
    subgroup_barrier();
    unroll(shape.rows * shape.columns / shape.threads, [&](Value turn) {
      const auto [row, column] = split_bits(turn * literal(shape.threads) + lane_index(), shape.columns);
      saved.move(through, first + row * literal(pitch) + column);
    });
    subgroup_barrier();
    if (!saved.saves()) load(number, shape, through, first, pitch);
  });
  subgroup_barrier();
}

void declare_units(const UnitShape& shape) {
  const auto define = [](const char* name, const std::string& text) {
    code().global(c10::str("#define ", name, " ", text));
  };
  define("M", std::to_string(shape.rows));
  define("N", std::to_string(shape.columns));
  define("K", std::to_string(shape.depth));
  define("Element", storage_name(shape.dtype) + "_t");
  define("Sum", glsl_type(shape.dtype));
  define("BFLOAT16_ELEMENTS", shape.dtype == c10::kBFloat16 ? "1" : "0");
  define("ELEMENT_BYTES", std::to_string(element_bytes(shape)));
  define("IN_PACK", std::to_string(shape.width));
  define("LANES", std::to_string(shape.threads));
  const bool real = code().capabilities.stand_in == vulkan::StandIn::kNone;
  if (real) code().subgroup_size = shape.threads;
  code().global(c10::str("#include \"kernels/matrix_units", real ? "" : "_stand_in", ".glsl\""));
}

void each_step(int count, c10::function_ref<void(Value)> body) {
  // A software renderer takes a tenth of a second to compile each product that is written out.
  if (code().capabilities.type == vulkan::DeviceType::kSoftware) return loop(0, literal(count), body);
  unroll(count, body);
}

Value subgroup_index() { return code().define(c10::kInt, "SUBGROUP"); }

Value lane_index() { return code().define(c10::kInt, "LANE"); }

void subgroup_barrier() {
  log_barrier(LogKind::kSubgroupBarrier);
  code().line("subgroup_barrier();");
}

void if_any_lane_needs(Value condition, Statements body) {
  // lavapipe takes a subgroup's barrier for the workgroup's, so there all subgroups must reach it.
  const vulkan::Capabilities& device = code().capabilities;
  if (device.type == vulkan::DeviceType::kSoftware && device.stand_in == vulkan::StandIn::kNone)
    return body();
  when(code().define(c10::kBool, "in_any_lane(" + condition.glsl() + ")"), body);
}

}  // namespace matmul

bool has_matrix_units(const Launch& launch, ScalarType dtype) {
  return matmul::dtype_on_units(launch, dtype).has_value();
}

}  // namespace torch_vk
