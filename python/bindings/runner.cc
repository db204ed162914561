#include "runner.h"

#include "base/fail.h"
#include "comm/api/failing_together.h"
#include "result_pool.h"

namespace shoal::python {

struct Runner::Loaded {
  std::shared_ptr<Team> team;
  std::mutex turn;  ///< Without a team.
  std::vector<std::optional<LoadedProgram>> programs;

  /// On GPUs, a rank that unloads waits for the others.
  ~Loaded() {
    if (team == nullptr) {
      const WithoutGil released;
      programs.clear();
      return;
    }
    if (!team->is_usable()) return;
    try {
      on_each_rank(nullptr, [&](Communicator& /*world*/, int rank) { programs[rank].reset(); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): another caller has reported it.
    }
  }

  /// Runs `work(world, index of the rank among those here)`, without the GIL.
  template <typename Work>
  void on_each_rank(const Rank* rank, const Work& work) {
    const WithoutGil released;
    if (team != nullptr) return team->run([&](Communicator& world) { work(world, world.rank()); });
    const std::lock_guard lock(turn);
    comm::failing_together(*rank->world, [&] { work(*rank->world, 0); });
  }
};

namespace {

/// Marks arguments that overlap others as not writable, so that no result takes them over.
void keep_shared_arguments(std::vector<Array>& arguments) {
  std::vector<Array*> sorted;
  sorted.reserve(arguments.size());
  for (Array& argument : arguments) sorted.push_back(&argument);
  std::ranges::sort(sorted, {}, &Array::data);
  const auto end_of = [](const Array* array) {
    return array->data + array->count() * bytes_of(array->type);
  };
  Array* furthest = nullptr;
  for (Array* array : sorted) {
    if (!array->object) continue;
    if (furthest != nullptr && array->data < end_of(furthest))
      array->writable = furthest->writable = false;
    if (furthest == nullptr || end_of(array) > end_of(furthest)) furthest = array;
  }
}

}  // namespace

/// The addresses of one run, rank by rank.
struct Runner::Frame {
  std::vector<const void*> parameters;
  std::vector<void*> results;
  std::vector<Array> arguments;  ///< For each parameter; then the rest of the lists.
  Library library = Library::kNumpy;
  /// The true sizes of what is bounded, for each rank by position.
  std::vector<std::vector<std::pair<size_t, Dims>>> argument_sizes;
  std::vector<Dims> result_sizes;
};

Runner::Runner(Program program, std::shared_ptr<Rank> rank, const std::vector<Group>& groups,
               std::optional<double> timeout_s)
    : program_(std::move(program)),
      rank_(std::move(rank)),
      timeout_s_(timeout_s),
      local_ranks_(rank_ != nullptr ? 1 : program_.ranks()),
      parameters_(program_.parameters()) {
  if (rank_ != nullptr && rank_->world->size() != program_.ranks()) {
    bad_input("the program was compiled for {} ranks, but the job has {}", program_.ranks(),
              rank_->world->size());
  }
  for (ArrayType type : program_.results()) {
    const int64_t bytes = bytes_of(type);
    if (rank_ == nullptr) type.dims.insert(type.dims.begin(), local_ranks_);
    results_.push_back(
        {std::move(type), bytes, program_.parameter_overwritten_by(results_.size()),
         std::make_shared<ResultPool>(bytes * local_ranks_, rank_ ? rank_->world : nullptr)});
  }
  for (const ArrayType& type : parameters_) {
    padding_pools_.push_back(
        type.bounded == 0
            ? nullptr
            : std::make_shared<ResultPool>(bytes_of(type), rank_ ? rank_->world : nullptr));
  }
  load(groups);
}

Runner::~Runner() = default;

void Runner::load(const std::vector<Group>& groups) {
  auto loaded = std::make_shared<Loaded>();
  if (rank_ == nullptr) loaded->team = Team::of(local_ranks_, timeout_s_);
  loaded->programs.resize(local_ranks_);
  loaded->on_each_rank(rank_.get(), [&](Communicator& world, int local) {
    loaded->programs[local].emplace(program_, world, groups);
  });
  loaded_ = std::move(loaded);
}

void Runner::bind_argument(Frame& frame, size_t index, nb::handle argument) const {
  const ArrayType& wanted = parameters_[index];
  const auto read = [&](nb::handle object, bool may_stack) {
    Array array = input_array(object);
    const bool stacked =
        may_stack && array.dims.size() == wanted.dims.size() + 1 && array.dims[0] == local_ranks_;
    if (array.type != wanted.type || !fits(array.dims.subspan(stacked), wanted)) {
      bad_input("argument {} is {}, but the parameter is {}", index,
                describe(array.type, array.dims), to_string(wanted));
    }
    if (frame.library == Library::kNumpy) frame.library = array.library;
    return array;
  };
  const auto address = [&](int local) -> const void*& {
    return frame.parameters[local * parameters_.size() + index];
  };
  if (rank_ == nullptr && nb::isinstance<nb::list>(argument)) {
    if (nb::len(argument) != local_ranks_) {
      bad_input("argument {} lists {} arrays for {} ranks", index, nb::len(argument), local_ranks_);
    }
    for (int local = 0; local < local_ranks_; ++local) {
      const Array array = frame.arguments.emplace_back(read(argument[local], false));
      address(local) = padded(frame, index, local, array, array.data);
    }
    return;
  }
  const Array array = frame.arguments[index] = read(argument, rank_ == nullptr);
  const int64_t stride = array.dims.size() > wanted.dims.size()
                             ? array.count() * bytes_of(array.type) / local_ranks_
                             : 0;
  for (int local = 0; local < local_ranks_; ++local)
    address(local) = padded(frame, index, local, array, array.data + local * stride);
}

const void* Runner::padded(Frame& frame, size_t index, int local, const Array& array,
                           const std::byte* data) const {
  const ArrayType& wanted = parameters_[index];
  if (wanted.bounded == 0) return data;
  const Dims sizes(array.dims.end() - std::ssize(wanted.dims), array.dims.end());
  frame.argument_sizes.resize(local_ranks_);
  frame.argument_sizes[local].emplace_back(index, sizes);
  if (sizes == wanted.dims) return data;
  std::byte* room =
      frame.arguments.emplace_back(padding_pools_[index]->take(wanted.type, wanted.dims)).data;
  copy_corner(wanted.type, sizes, data, sizes, room, wanted.dims);
  return room;
}

nb::object Runner::trimmed(const Frame& frame, size_t index, const Array& result) const {
  nb::list each;
  for (int local = 0; local < local_ranks_; ++local) {
    nb::list key;
    if (rank_ == nullptr) key.append(local);
    for (const int64_t size : frame.result_sizes[local * results_.size() + index])
      key.append(nb::slice(size));
    Array part = input_array(result.object[nb::tuple(key)]);
    part.library = frame.library;
    each.append(to_python(std::move(part)));
  }
  return rank_ == nullptr ? nb::object(each) : nb::object(each[0]);
}

Array Runner::bind_result(Frame& frame, size_t index, bool donate) const {
  const Result& result = results_[index];
  const Array* donor = donate && result.parameter ? &frame.arguments[*result.parameter] : nullptr;
  const bool takes_over = donor != nullptr && result.type.bounded == 0 && donor->writable &&
                          donor->type == result.type.type &&
                          std::ranges::equal(donor->dims, result.type.dims);
  Array array = takes_over ? *donor : result.pool->take(result.type.type, result.type.dims);
  for (int local = 0; local < local_ranks_; ++local) {
    frame.results[local * results_.size() + index] = array.data + local * result.rank_bytes;
  }
  return array;
}

nb::list Runner::run(nb::handle arguments, bool donate) {
  const size_t inputs = parameters_.size();
  const size_t outputs = results_.size();
  if (nb::len(arguments) != inputs) {
    bad_input("the program takes {} arguments, not {}", inputs, nb::len(arguments));
  }
  if (loaded_->team != nullptr && !loaded_->team->is_usable()) load();

  Frame frame{std::vector<const void*>(inputs * local_ranks_),
              std::vector<void*>(outputs * local_ranks_), std::vector<Array>(inputs)};
  for (size_t i = 0; i < inputs; ++i) bind_argument(frame, i, arguments[i]);
  if (donate) keep_shared_arguments(frame.arguments);
  std::vector<Array> results;
  results.reserve(outputs);
  for (size_t i = 0; i < outputs; ++i) results.push_back(bind_result(frame, i, donate));

  if (std::ranges::any_of(results_, [](const Result& result) { return result.type.bounded != 0; }))
    frame.result_sizes.resize(outputs * local_ranks_);

  const std::shared_ptr<Loaded> loaded = loaded_;  // Another thread may replace it.
  loaded->on_each_rank(rank_.get(), [&](Communicator& /*world*/, int local) {
    LoadedProgram& program = *loaded->programs[local];
    if (!frame.argument_sizes.empty()) {
      for (const auto& [index, sizes] : frame.argument_sizes[local])
        program.resize_parameter(index, sizes);
    }
    program.run(std::span(frame.parameters).subspan(local * inputs, inputs),
                std::span(frame.results).subspan(local * outputs, outputs));
    for (size_t i = 0; i < outputs; ++i) {
      if (results_[i].type.bounded != 0)
        frame.result_sizes[local * outputs + i] = program.result_sizes(i);
    }
  });

  nb::list objects;
  for (size_t i = 0; i < outputs; ++i) {
    results[i].library = frame.library;
    objects.append(results_[i].type.bounded != 0 ? trimmed(frame, i, results[i])
                                                 : to_python(std::move(results[i])));
  }
  return objects;
}

}  // namespace shoal::python
