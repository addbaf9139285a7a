#include "engines/elementwise/multi_tensor.h"

#include "backend/runtime/allocator.h"
#include "engines/core/team.h"
#include "expr/code.h"
#include "tune/heuristics.h"

namespace torch_vk {
namespace {

// The words that start each row of a table.
enum RowWord : uint8_t { kFirstJob, kEndJob, kElementCount, kFirstColumn = kElementCount + 2 };

constexpr size_t kMostRows = 1024;
constexpr int64_t kMergedPerMember = 1 << 14;

}  // namespace

bool same_layout(const at::TensorBase& a, const at::TensorBase& b) {
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    if (a.sizes()[dim] != 1 && a.strides()[dim] != b.strides()[dim]) return false;
  }
  return true;
}

bool are_independent(at::TensorList outputs, c10::ArrayRef<at::TensorList> inputs) {
  struct Use {
    uintptr_t begin;
    uintptr_t end;
    size_t place;

    Use(const at::Tensor& tensor, size_t place)
        : begin(reinterpret_cast<uintptr_t>(tensor.const_data_ptr())),
          end(begin + tensor.nbytes()),
          place(place) {}
    bool operator==(const Use&) const = default;
  };
  std::vector<Use> written;
  for (size_t place = 0; place < outputs.size(); ++place) {
    if (outputs[place].numel() > 0) written.emplace_back(outputs[place], place);
  }
  std::ranges::sort(written, {}, &Use::begin);
  const auto overlap = [](const Use& earlier, const Use& later) { return later.begin < earlier.end; };
  if (std::ranges::adjacent_find(written, overlap) != written.end()) return false;
  for (const at::TensorList list : inputs) {
    for (size_t place = 0; place < list.size(); ++place) {
      const Use read(list[place], place);
      const auto write = std::ranges::upper_bound(written, read.begin, {}, &Use::end);
      if (write != written.end() && overlap(read, *write) && *write != read) return false;
    }
  }
  return true;
}

Pointer List::pointer() const { return {owner_->addresses_[column_], dtype_}; }

Value List::load() const { return pointer().load(single_ ? 0 : owner_->position_); }

void List::store(Value value) const { pointer().store(single_ ? 0 : owner_->position_, value); }

MultiTensor::MultiTensor(const char* name, at::TensorList like)
    : Launch(name, like.front().device()), like_(like), row_width_(kFirstColumn) {
  for (const at::Tensor& tensor : like) will_reach(tensor.numel());
}

MultiTensor::Column& MultiTensor::add_column(ScalarType dtype, size_t width) {
  specialize(dtype);
  const size_t first = std::exchange(row_width_, row_width_ + width);
  return columns_.emplace_back(Column{dtype, first, width, std::vector<uint32_t>(width * like_.size())});
}

List MultiTensor::add_list(at::TensorList tensors, bool writes, bool single) {
  if (specialize(tensors.empty())) return {};
  TORCH_CHECK(tensors.size() == like_.size(), name(), ": the lists have ", like_.size(), " and ",
              tensors.size(), " tensors");
  const ScalarType dtype = specialize(tensors[0].scalar_type());
  Column& column = add_column(ScalarType::Undefined, 2);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor& given = tensors[i];
    const at::Tensor& like = like_[i];
    TORCH_CHECK(given.scalar_type() == dtype, name(), ": a list mixes ", dtype, " and ", given.scalar_type());
    TORCH_CHECK(single ? given.numel() == 1 : given.sizes() == like.sizes(), name(), ": a tensor of shape ",
                given.sizes(), " does not go with one of shape ", like.sizes());
    const bool dense = like.is_non_overlapping_and_dense();
    const bool laid_out = single || (dense ? same_layout(given, like) : given.is_contiguous());
    at::Tensor stand_in;
    if (!laid_out || given.is_conj() || given.is_neg()) {
      stand_in = dense && !single ? new_tensor(given.sizes(), like.strides(), dtype, given.device())
                                  : new_tensor(given.sizes(), dtype, given.device());
      stand_in.copy_(given);
      if (writes) write_backs_.emplace_back(given, stand_in);
    }
    const uint64_t address = access(stand_in.defined() ? stand_in : given, writes);
    std::memcpy(&column.words[2 * i], &address, sizeof(address));
  }
  return {this, columns_.size() - 1, dtype, specialize(single)};
}

size_t MultiTensor::numbers(const void* elements, ScalarType dtype) {
  const size_t size = c10::elementSize(dtype);
  Column& column = add_column(dtype, (size + 3) / 4);
  for (size_t i = 0; i < like_.size(); ++i) {
    std::memcpy(&column.words[i * column.width], static_cast<const std::byte*>(elements) + i * size, size);
  }
  return columns_.size() - 1;
}

Value MultiTensor::number(size_t handle) const {
  const Column& column = columns_[handle];
  std::string words;
  for (size_t i = 0; i < 4; ++i) {
    words += (i == 0 ? "" : ", ") + (i < column.width ? word(column.first_word + i).glsl() : "0u");
  }
  return code().decode("uvec4(" + words + ")", column.dtype);
}

Value MultiTensor::word(size_t position) const {
  return call(c10::kUInt32, "table_word", row_ * literal(row_width_) + literal(position));
}

Value MultiTensor::wide_word(size_t position) const {
  const Value low = word(position);
  return code().decode("uvec4(" + low.glsl() + ", " + word(position + 1).glsl() + ", 0u, 0u)", c10::kLong);
}

void MultiTensor::for_each_table(int64_t job_length, c10::function_ref<void(const Table&)> launch) {
  for (size_t first = 0; first < like_.size(); first += kMostRows) {
    Table table;
    for (size_t i = first; i < std::min(first + kMostRows, like_.size()); ++i, ++table.rows) {
      const int64_t count = like_[i].numel();
      const int64_t first_job = std::exchange(table.jobs, table.jobs + ceil_div(count, job_length));
      for (const int64_t number : {first_job, table.jobs, count, count >> 32}) table.words.push_back(number);
      for (const Column& column : columns_) {
        const uint32_t* own = &column.words[i * column.width];
        table.words.insert(table.words.end(), own, own + column.width);
      }
    }
    TORCH_CHECK(table.jobs <= INT32_MAX, name(), ": the lists have too many elements");
    launch(table);
  }
  for (const auto& [original, stand_in] : write_backs_) original.copy_(stand_in);
}

void MultiTensor::enter_row(Value row) {
  row_ = convert(row, c10::kInt);
  addresses_.clear();
  for (const Column& column : columns_) {
    addresses_.push_back(column.dtype == ScalarType::Undefined ? wide_word(column.first_word) : Value());
  }
}

// Finds the job's tensor by bisection, and gives the job's range of elements.
std::pair<Value, Value> MultiTensor::enter_job(Value job, Value rows, Value job_length) {
  enter_row(bisect(0, rows - 1, [&](Value row) {
    row_ = convert(row, c10::kInt);
    return convert(word(kEndJob), c10::kInt) <= job;
  }));
  const ScalarType index = code().index_type();
  const Value begin = (job - convert(word(kFirstJob), index)) * job_length;
  return {begin, minimum(begin + job_length, convert(wide_word(kElementCount), index))};
}

void MultiTensor::run(Keyed<void()> unkeyed) {
  constexpr int kJobLength = tune::kPlainThreads * tune::kListElements;
  const auto formula = specialize(unkeyed);
  for_each_table(kJobLength, [&](const Table& table) {
    std::optional<Launch> copy;
    // A dispatch adds to its launch, and the usual single table has no need of a copy.
    Launch& stage = like_.size() > kMostRows ? copy.emplace(*this) : *this;
    const Value rows = stage.index(table.rows);
    stage.dispatch({table.jobs, tune::kPlainThreads, tune::kListElements}, table.words, [&] {
      range_ = enter_job(group_index(), rows, kJobLength);
      formula();
    });
  });
}

void MultiTensor::each(Statements body) {
  loop(range_.first + thread_index(), range_.second, tune::kPlainThreads, [&](Value position) {
    position_ = position;
    body();
  });
}

int64_t MultiTensor::longest_reduction() const {
  return tune::heuristics(*this).list_job_length * tune::heuristics(*this).list_team * kMergedPerMember;
}

void MultiTensor::reduce(const Fold& fold, Keyed<Values()> unkeyed_element,
                         Keyed<void(const Values&)> unkeyed_finish) {
  fold.add_to_key(*this);
  const auto element = specialize(unkeyed_element);
  const auto finish = specialize(unkeyed_finish);
  const int64_t job_length = tune::heuristics(*this).list_job_length;
  int64_t most_jobs = 0;
  for (const at::Tensor& tensor : like_)
    most_jobs = std::max(most_jobs, ceil_div(tensor.numel(), job_length));

  for_each_table(job_length, [&](const Table& table) {
    const auto partial = state_tensors(fold, table.jobs, device());
    Launch first = *this;  // NOLINT(cppcoreguidelines-slicing): each stage adds to the same arguments
    const StateArray states(first, partial, true);
    Launch second = first;

    const Teams readers(first, table.jobs, tune::heuristics(*this).list_team);
    const Value rows = first.index(table.rows);
    const Value length = first.index(job_length);
    first.dispatch(readers.grid(job_length), table.words, [&] {
      const auto [begin, end] = enter_job(readers.job(), rows, length);
      const Values state = readers.fold(fold, begin, end, [&](Value position) {
        position_ = position;
        return fold.lift(element());
      });
      when(readers.is_leader(), [&] { states.store(readers.job(), state); });
    });

    const Teams mergers(second, table.rows, tune::heuristics(*this).list_team);
    second.dispatch(mergers.grid(most_jobs), table.words, [&] {
      enter_row(mergers.job());
      const Value begin = convert(word(kFirstJob), c10::kInt);
      const Value end = convert(word(kEndJob), c10::kInt);
      const Values state = mergers.fold(fold, begin, end, [&](Value job) { return states.load(job); });
      when(mergers.is_leader(), [&] { finish(fold.result(state)); });
    });
  });
}

}  // namespace torch_vk
