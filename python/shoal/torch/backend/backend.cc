// The c10d backend. It is compiled against the user's PyTorch, as one unit because PyTorch's
// headers take most of the time. Where PyTorch has renamed a method, the old name is the one
// overridden.
#include <pybind11/chrono.h>

#include "work.h"

namespace shoal_torch {
namespace {

using c10d::OpType;
using Result = c10::intrusive_ptr<c10d::Work>;
using TensorLists = std::vector<Tensors>;

template <typename T>
T& sole(std::vector<T>& list) {
  TORCH_CHECK(list.size() == 1, "Shoal takes one tensor for each process, not ", list.size());
  return list[0];
}

/// How long a call may wait, and whether its caller does.
struct Manner {
  Milliseconds timeout = c10d::kUnsetTimeout;
  bool is_async = true;

  Manner() = default;
  Manner(const auto& options) : timeout(options.timeout), is_async(options.asyncOp) {}
};

class Backend final : public c10d::Backend {
 public:
  Backend(std::shared_ptr<Flights> flights, int rank, int size)
      : c10d::Backend(rank, size), flights_(std::move(flights)) {
    init();
  }

  ~Backend() override { flights_->close(); }

  const std::string getBackendName() const override { return "shoal"; }
  void setTimeout(Milliseconds timeout) override { connection().set_timeout(timeout); }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return calls_; }
  void shutdown() override { flights_->close(); }
  void abort() override { shoal_abort(connection().comm(), "it aborted the process group"); }

  /// DistributedDataParallel takes its buckets from here. The CPU has no index.
  bool supportsTensorAlloc(c10::DeviceIndex device) override { return device < 0; }
  at::Tensor allocateTensor(long count, at::TensorOptions options) override {
    TORCH_CHECK(options.device().is_cpu(), "Shoal allocates CPU tensors, not ", options.device());
    return connection().allocate(count, options);
  }

  Result barrier(const c10d::BarrierOptions& options) override {
    Plan plan(gpu(), "shoal:barrier", OpType::BARRIER, SHOAL_BARRIER, {});
    // Programs count on a barrier to end the collectives before it, waited for or not.
    std::vector<WorkPtr> earlier = flights_->all();
    std::erase_if(earlier, [](const WorkPtr& work) { return !work->is_collective(); });
    if (!earlier.empty()) {
      plan.epilogue = [earlier] {
        for (const WorkPtr& work : earlier) work->settle(/*block=*/true);
      };
    }
    return submit(std::move(plan), options);
  }

  /// Every wait names the ranks that are missing.
  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) override {
    barrier(options)->wait();
  }

  Result broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    Plan plan(gpu(), "shoal:broadcast", OpType::BROADCAST, SHOAL_BROADCAST, tensors);
    const bool is_root = (plan.call.root = root_of(options)) == rank_;
    plan.add(is_root ? sole(tensors) : kNone, 1, is_root ? kNone : sole(tensors), 1);
    return submit(std::move(plan), options);
  }

  Result allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    if (sole(tensors).is_sparse()) return allreduce_sparse(tensors, options);
    return even({gpu(), "shoal:all_reduce", OpType::ALLREDUCE, SHOAL_ALL_REDUCE, tensors}, tensors,
                1, tensors, 1, options);
  }

  Result allreduce_coalesced(Tensors& tensors,
                             const c10d::AllreduceCoalescedOptions& options) override {
    return even({gpu(), "shoal:all_reduce", OpType::ALLREDUCE_COALESCED, SHOAL_ALL_REDUCE, tensors},
                tensors, 1, tensors, 1, options);
  }

  Result reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    Plan plan(gpu(), "shoal:reduce", OpType::REDUCE, SHOAL_REDUCE, tensors);
    const bool is_root = (plan.call.root = root_of(options)) == rank_;
    plan.reduce_with(options.reduceOp, sole(tensors), size_);
    plan.add(tensors[0], 1, is_root ? tensors[0] : kNone, 1);
    return submit(std::move(plan), options);
  }

  Result _allgather_base(at::Tensor& output, at::Tensor& input,
                         const c10d::AllgatherOptions& options) override {
    return even({gpu(), "shoal:all_gather", OpType::_ALLGATHER_BASE, SHOAL_ALL_GATHER, output},
                input, 1, output, size_, options);
  }

  Result allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) override {
    return even({gpu(), "shoal:all_gather", OpType::COALESCED, SHOAL_ALL_GATHER, outputs}, inputs,
                1, outputs, size_, options);
  }

  Result allgather(TensorLists& outputs, Tensors& inputs,
                   const c10d::AllgatherOptions& options) override {
    Plan plan(gpu(), "shoal:all_gather", OpType::ALLGATHER, SHOAL_ALL_GATHER_V, sole(outputs));
    check_own_block(plan, outputs[0], sole(inputs));
    plan.send(apart(inputs, outputs[0])[0]);
    plan.receive_each(outputs[0]);
    return submit(std::move(plan), options);
  }

  /// `outputs` is by rank, then by input.
  Result allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                             const c10d::AllgatherOptions& options) override {
    Plan plan(gpu(), "shoal:all_gather", OpType::ALLGATHER_COALESCED, SHOAL_ALL_GATHER, {});
    check_length(plan, outputs.size(), size_);
    Tensors stacks;
    for (const at::Tensor& input : inputs)
      stacks.push_back(at::empty({size_, input.numel()}, input.options()));
    for (const Tensors& list : outputs) {
      check_length(plan, list.size(), inputs.size());
      plan.results.insert(plan.results.end(), list.begin(), list.end());
    }
    plan.epilogue = [stacks, all = plan.results] {
      for (size_t i = 0; i < all.size(); ++i) {
        all[i].copy_(stacks[i % stacks.size()][i / stacks.size()].view(all[i].sizes()));
      }
    };
    return even(std::move(plan), inputs, 1, stacks, size_, options);
  }

  Result _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override {
    return even(
        {gpu(), "shoal:reduce_scatter", OpType::_REDUCE_SCATTER_BASE, SHOAL_REDUCE_SCATTER, output},
        input, size_, output, 1, options);
  }

  Result reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& options) override {
    return even({gpu(), "shoal:reduce_scatter", OpType::COALESCED, SHOAL_REDUCE_SCATTER, outputs},
                inputs, size_, outputs, 1, options);
  }

  Result reduce_scatter(Tensors& outputs, TensorLists& inputs,
                        const c10d::ReduceScatterOptions& options) override {
    Plan plan(gpu(), "shoal:reduce_scatter", OpType::REDUCE_SCATTER, SHOAL_REDUCE_SCATTER_V,
              outputs);
    check_own_block(plan, sole(inputs), sole(outputs));
    plan.reduce_with(options.reduceOp, outputs[0], size_);
    plan.send_each(apart(inputs[0], outputs));
    plan.receive(outputs[0]);
    return submit(std::move(plan), options);
  }

  Result alltoall_base(at::Tensor& output, at::Tensor& input, Counts& output_rows,
                       Counts& input_rows, const c10d::AllToAllOptions& options) override {
    Plan plan(gpu(), "shoal:all_to_all", OpType::ALLTOALL_BASE, SHOAL_ALL_TO_ALL_V, output);
    // Always the uneven form: a rank that names no splits may face one that does.
    plan.send(input, counts_of(input, input_rows));
    plan.receive(output, counts_of(output, output_rows));
    return submit(std::move(plan), options);
  }

  Result alltoall(Tensors& outputs, Tensors& inputs,
                  const c10d::AllToAllOptions& options) override {
    return exchange({gpu(), "shoal:all_to_all", OpType::ALLTOALL, SHOAL_ALL_TO_ALL_V, outputs},
                    inputs, outputs, options);
  }

  // The root's tensors lie anywhere, which only an all-to-all can take without a copy.

  Result gather(TensorLists& outputs, Tensors& inputs,
                const c10d::GatherOptions& options) override {
    const int root = root_of(options);
    const Tensors all = rank_ == root ? sole(outputs) : Tensors(size_);
    return exchange({gpu(), "shoal:gather", OpType::GATHER, SHOAL_ALL_TO_ALL_V,
                     rank_ == root ? all : Tensors()},
                    only(root, sole(inputs)), all, options);
  }

  Result scatter(Tensors& outputs, TensorLists& inputs,
                 const c10d::ScatterOptions& options) override {
    const int root = root_of(options);
    return exchange({gpu(), "shoal:scatter", OpType::SCATTER, SHOAL_ALL_TO_ALL_V, outputs},
                    rank_ == root ? sole(inputs) : Tensors(size_), only(root, sole(outputs)),
                    options);
  }

#ifdef __clang__
#pragma clang diagnostic ignored "-Winconsistent-missing-override"
#endif
  // NOLINTNEXTLINE(modernize-use-override): PyTorch 2.10 does not have it.
  Result gather_into_tensor(at::Tensor& output, at::Tensor& input,
                            const c10d::GatherOptions& options) {
    Plan plan(gpu(), "shoal:gather", OpType::GATHER, SHOAL_GATHER, output);
    const bool is_root = (plan.call.root = root_of(options)) == rank_;
    plan.add(input, 1, is_root ? output : kNone, size_);
    return submit(std::move(plan), options);
  }

  Result send(Tensors& tensors, int target, int tag) override {
    Plan plan(gpu(), "shoal:send", OpType::SEND, SHOAL_SEND, tensors);
    plan.call.target = target;
    plan.call.tag = tag;
    plan.add(sole(tensors), 1, kNone, 1);
    return submit(std::move(plan), {});
  }

  Result recv(Tensors& tensors, int source, int tag) override {
    Plan plan(gpu(), "shoal:recv", source == SHOAL_ANY_RANK ? OpType::RECVANYSOURCE : OpType::RECV,
              SHOAL_RECV, tensors);
    plan.call.source = source;
    plan.call.tag = tag;
    plan.add(kNone, 1, sole(tensors), 1);
    return submit(std::move(plan), {});
  }

  Result recvAnysource(Tensors& tensors, int tag) override {
    return recv(tensors, SHOAL_ANY_RANK, tag);
  }

  /// Gathers every rank's entries. The call waits for the peers' indices even if it is
  /// asynchronous.
  Result allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const c10d::ReduceOp::RedOpType op = options.reduceOp;
    TORCH_CHECK(op == c10d::ReduceOp::SUM || op == c10d::ReduceOp::AVG,
                "all_reduce: sparse tensors take SUM or AVG");
    const at::AutoDispatchBelowADInplaceOrView raw;
    const at::Tensor target = sole(tensors);
    const at::Tensor own = target.coalesce();
    const Counts entries = entries_by_rank(own);
    const auto gather_entries = [&](const at::Tensor& rows) {
      Counts sizes = rows.sizes().vec();
      sizes[0] = std::accumulate(entries.begin(), entries.end(), int64_t{0});
      const at::Tensor all = at::empty(sizes, rows.options());
      Plan plan(gpu(), "shoal:all_reduce", OpType::_ALLREDUCE_SPARSE, SHOAL_ALL_GATHER_V, target);
      plan.send(rows);
      plan.receive(all, counts_of(all, entries));
      return std::pair(all, std::move(plan));
    };
    auto [indices, first] = gather_entries(own._indices().t());
    submit(std::move(first), {})->wait();
    auto [values, second] = gather_entries(own._values());
    second.epilogue = [target, indices = indices, values = values,
                       ranks = op == c10d::ReduceOp::AVG ? size_ : 1] {
      const at::Tensor sum =
          at::_sparse_coo_tensor_unsafe(indices.t(), values, target.sizes(), target.options())
              .coalesce();
      target.copy_(ranks > 1 ? sum.div_(ranks) : sum);
    };
    return submit(std::move(second), options);
  }

 private:
  static inline const at::Tensor kNone;

  Connection& connection() const { return *flights_->connection; }
  Gpu& gpu() const { return flights_->gpu; }

  Result submit(Plan&& plan, Manner manner) {
    ++calls_;
    const auto work = c10::make_intrusive<Work>(flights_, rank_, std::move(plan), manner.timeout);
    manner.is_async ? work->start() : work->run();
    flights_->sweep();
    return work;
  }

  template <typename Options>
  Result even(Plan&& plan, at::TensorList inputs, int input_blocks, at::TensorList outputs,
              int output_blocks, const Options& options) {
    check_length(plan, outputs.size(), inputs.size());
    if constexpr (requires { options.reduceOp; }) {
      if (!inputs.empty()) plan.reduce_with(options.reduceOp, inputs[0], size_);
    }
    for (size_t i = 0; i < inputs.size(); ++i)
      plan.add(inputs[i], input_blocks, outputs[i], output_blocks);
    return submit(std::move(plan), options);
  }

  Result exchange(Plan&& plan, at::TensorList inputs, at::TensorList outputs, Manner manner) {
    check_length(plan, inputs.size(), size_);
    check_length(plan, outputs.size(), size_);
    plan.send_each(apart(inputs, outputs));
    plan.receive_each(outputs);
    return submit(std::move(plan), manner);
  }

  /// `inputs`, with copies of those that an output would overwrite. Each list is by rank, or has
  /// only this rank's tensor, which may be in place.
  Tensors apart(at::TensorList inputs, at::TensorList outputs) const {
    const auto is_own = [&](at::TensorList list, const at::Tensor& entry) {
      return list.size() == 1 || &entry == &list[rank_];
    };
    Tensors safe;
    for (const at::Tensor& input : inputs) {
      const auto overwrites = [&](const at::Tensor& output) {
        if (!input.has_storage() || !output.has_storage() || !input.is_alias_of(output))
          return false;
        const at::MemOverlapStatus overlap = at::get_overlap_status(input, output);
        return overlap == at::MemOverlapStatus::Full
                   ? !is_own(inputs, input) || !is_own(outputs, output)
                   : overlap != at::MemOverlapStatus::No;
      };
      safe.push_back(std::ranges::any_of(outputs, overwrites) ? input.detach().clone() : input);
    }
    return safe;
  }

  /// A list by rank with nothing for the others.
  Tensors only(int rank, const at::Tensor& tensor) const {
    Tensors list(size_);
    list[rank] = tensor;
    return list;
  }

  int root_of(const auto& options) const {
    TORCH_CHECK(options.rootRank >= 0 && options.rootRank < size_, "the root is ", options.rootRank,
                ", but the group has ranks 0 to ", size_ - 1);
    return static_cast<int>(options.rootRank);
  }

  static void check_length(const Plan& plan, size_t length, size_t wanted) {
    TORCH_CHECK(length == wanted, plan.name(), ": a list has ", length, " tensors, not ", wanted);
  }

  void check_own_block(const Plan& plan, const Tensors& list, const at::Tensor& own) const {
    check_length(plan, list.size(), size_);
    TORCH_CHECK(list[rank_].numel() == own.numel(), plan.name(), ": this rank's tensor has ",
                own.numel(), " elements, but its entry in the list has ", list[rank_].numel());
  }

  /// In elements, from rows of the first axis. No rows are equal shares.
  Counts counts_of(const at::Tensor& tensor, const Counts& rows) const {
    TORCH_CHECK(tensor.dim() > 0, "a tensor without axes cannot be split among ranks");
    Counts counts = rows.empty() ? Counts(size_, tensor.size(0) / size_) : rows;
    const auto fits = [&](int64_t count) { return count >= 0 && count <= tensor.size(0); };
    TORCH_CHECK(std::ssize(counts) == size_ && std::ranges::all_of(counts, fits) &&
                    std::accumulate(counts.begin(), counts.end(), int64_t{0}) == tensor.size(0),
                "the splits ", at::IntArrayRef(counts), " do not divide ", tensor.size(0),
                " rows among ", size_, " ranks");
    for (int64_t& count : counts) count *= c10::multiply_integers(tensor.sizes().slice(1));
    return counts;
  }

  /// Also checks that the ranks' sparse tensors have one shape.
  Counts entries_by_rank(const at::Tensor& sparse) {
    Counts own = {sparse._nnz(), sparse.sparse_dim()};
    own.insert(own.end(), sparse.sizes().begin(), sparse.sizes().end());
    Counts all(own.size() * size_);
    check(shoal_all_gather(connection().comm(), own.data(), all.data(), own.size(), SHOAL_S64),
          "all_reduce of a sparse tensor");
    Counts entries;
    for (int rank = 0; rank < size_; ++rank) {
      const at::IntArrayRef other = at::IntArrayRef(all).slice(rank * own.size(), own.size());
      TORCH_CHECK_WITH(DistBackendError, other.slice(1) == at::IntArrayRef(own).slice(1),
                       "Shoal: all_reduce: the sparse tensor is ", sparse.sizes(), " with ", own[1],
                       " sparse axes on rank ", rank_, ", but ", other.slice(2), " with ", other[1],
                       " on rank ", rank);
      entries.push_back(other[0]);
    }
    return entries;
  }

  const std::shared_ptr<Flights> flights_;
  std::atomic<uint64_t> calls_ = 0;
};

/// Every group that this process has made. Needs the GIL.
std::vector<std::weak_ptr<Flights>> groups;

c10::intrusive_ptr<c10d::Backend> create(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                         int size, Milliseconds timeout) {
  const auto flights = std::make_shared<Flights>(
      (py::gil_scoped_release(), std::make_shared<Connection>(*store, rank, size, timeout)));
  std::erase_if(groups, [](const auto& group) { return group.expired(); });
  groups.push_back(flights);
  return c10::make_intrusive<Backend>(flights, rank, size);
}

void for_each_group(const std::function<void(Flights&)>& action) {
  const std::vector known = groups;
  const py::gil_scoped_release released;
  for (const auto& group : known) {
    if (const auto flights = group.lock()) action(*flights);
  }
}

}  // namespace
}  // namespace shoal_torch

PYBIND11_MODULE(shoal_backend, module) {
  using namespace shoal_torch;
  module.def("create", create);
  module.def("note_exit", [] { python_exits = true; });
  module.def("close_all", [] { for_each_group(&Flights::close); });
  module.def("abort_all", [](const std::string& reason) {
    for_each_group(
        [&](Flights& flights) { shoal_abort(flights.connection->comm(), reason.c_str()); });
  });
}
