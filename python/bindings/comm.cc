// shoal._comm: communicators. docs/python.md is the manual.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <nanobind/typing.h>

#include "base/fail.h"
#include "calls.h"
#include "rank.h"
#include "shoal/shoal.h"

namespace shoal::python {
namespace {

using namespace nb::literals;
using enum Operation;

bool is_anything(PyObject* /*object*/) { return true; }

/// Any object, under the name that the stubs give to arrays.
class AnyArray : public nb::object {
  NB_OBJECT_DEFAULT(AnyArray, object, "ArrayT", is_anything)
};

/// A started call. Only one thread at a time may wait for it.
class Started {
 public:
  Started(const GroupHandle& handle, Exchange exchange)
      : rank_(handle.rank), flight_(std::make_shared<Flight>(Flight{std::move(exchange)})) {
    rank_->forget_ended();
    {
      const WithoutGil released;
      flight_->request = handle.group.start(flight_->exchange.call);
    }
    ++rank_->requests;
  }

  ~Started() {
    if (ended_) return;
    // Waiting would hide the exception, for which the peers may be waiting in vain.
    if (PyErr_Occurred() != nullptr) {
      rank_->abandoned.emplace_back([flight = flight_] { return flight->has_ended(); });
      return;
    }
    try {
      advance(/*block=*/true);
    } catch (const Error&) {  // The job has the cause on record.
      if (PyErr_Occurred() != nullptr) PyErr_WriteUnraisable(nullptr);
    }
  }

  bool advance(bool block) {
    if (failure_) throw Error(*failure_);
    if (ended_) return true;
    if (std::exchange(driven_, true)) bad_input("another thread is waiting for this request");
    bool ended = true;
    try {
      const WithoutGil released;
      if (block) flight_->request.wait();
      ended = flight_->request.test();
    } catch (const Error& error) {
      failure_ = error;
    }
    driven_ = false;
    ended_ = ended;
    rank_->requests -= ended;
    if (failure_) throw Error(*failure_);
    return ended;
  }

  nb::object wait() {
    advance(/*block=*/true);
    if (!result_) result_ = std::move(flight_->exchange).result();
    return result_;
  }

 private:
  struct Flight {
    Exchange exchange;
    Request request;

    bool has_ended() try { return request.test(); } catch (const Error&) {
      return true;
    }
  };

  std::shared_ptr<Rank> rank_;
  std::shared_ptr<Flight> flight_;
  bool driven_ = false;
  bool ended_ = false;
  std::optional<Error> failure_;
  nb::object result_;
};

/// `group.start`: the same calls, which return requests.
struct Starter {
  GroupHandle handle;
};

const Group& group_of(const GroupHandle& handle) { return handle.group; }
const Group& group_of(const Starter& starter) { return starter.handle.group; }

template <typename Result>
Result submit(const GroupHandle& handle, Exchange exchange) {
  {
    const WithoutGil released;
    handle.group.run(exchange.call);
  }
  return nb::steal<Result>(std::move(exchange).result().release());
}

template <typename Result>
Started* submit(const Starter& starter, Exchange exchange) {
  return new Started(starter.handle, std::move(exchange));
}

template <typename Self>
void bind_calls(nb::class_<Self>& group) {
  using Counts = std::optional<Dims>;
  using Peer = std::optional<int>;
  using In = const AnyArray&;
  using Out = const std::optional<AnyArray>&;
  static constexpr auto or_none = [](Out array) { return array ? nb::handle(*array) : Py_None; };
  static constexpr auto even = [](const Self& self, const Call& call, nb::handle x, Out out) {
    return even_exchange(group_of(self), call, x, or_none(out));
  };
  static constexpr auto uneven = [](const Self& self, const Call& call, In x, Out out,
                                    const Counts& send, const Counts& recv) {
    return uneven_exchange(group_of(self), call, x, or_none(out), send.value_or(Dims()),
                           recv.value_or(Dims()));
  };
  const auto out = "out"_a = nb::none();
  const auto op = "op"_a = "sum";
  const auto root = "root"_a = 0;
  const auto tag = "tag"_a = 0;
  const auto counts = "counts"_a = nb::none();

  group.def("barrier", [](const Self& self) { return submit<nb::any>(self, {}); });
  group.def(
      "all_reduce",
      [](const Self& self, In x, Out out, std::string_view op) {
        const Call call{.operation = kAllReduce, .reduction = reduction_named(op)};
        return submit<AnyArray>(self, even(self, call, x, out));
      },
      "x"_a, out, op, "Combines every rank's `x`. `out` may be `x`.");
  group.def(
      "reduce",
      [](const Self& self, In x, Out out, std::string_view op, int root) {
        const Call call{.operation = kReduce, .reduction = reduction_named(op), .root = root};
        return submit<nb::any>(self, even(self, call, x, out));
      },
      "x"_a, out, op, root, "An all-reduce whose result only `root` gets; the others get None.");
  group.def(
      "broadcast",
      [](const Self& self, Out x, Out out, int root) {
        const Call call{.operation = kBroadcast, .root = root};
        return submit<AnyArray>(self, even(self, call, or_none(x), out));
      },
      "x"_a.none(), out, root,
      "The root's `x`. On other ranks, `x` or `out` gives shape and type.");
  group.def(
      "gather",
      [](const Self& self, In x, Out out, int root) {
        return submit<nb::any>(self, even(self, {.operation = kGather, .root = root}, x, out));
      },
      "x"_a, out, root, "An all-gather whose result only `root` gets; the others get None.");
  group.def(
      "scatter",
      [](const Self& self, Out x, Out out, int root) {
        const Call call{.operation = kScatter, .root = root};
        return submit<AnyArray>(self, even(self, call, or_none(x), out));
      },
      "x"_a.none(), out, root,
      "This rank's part of the root's `x`. On other ranks, `x` or `out` gives shape and type.");
  group.def(
      "all_gather",
      [](const Self& self, In x, Out out, const Counts& counts) {
        return submit<AnyArray>(self, counts ? uneven(self, {kAllGatherV}, x, out, {}, counts)
                                             : even(self, {kAllGather}, x, out));
      },
      "x"_a, out, counts, "Joins every rank's `x` along the first axis, of lengths `counts`.");
  group.def(
      "reduce_scatter",
      [](const Self& self, In x, Out out, std::string_view op, const Counts& counts) {
        const Call call{.operation = counts ? kReduceScatterV : kReduceScatter,
                        .reduction = reduction_named(op)};
        return submit<AnyArray>(
            self, counts ? uneven(self, call, x, out, counts, {}) : even(self, call, x, out));
      },
      "x"_a, out, op, counts, "This rank's part of the all-reduce; parts have `counts` rows.");
  group.def(
      "all_to_all",
      [](const Self& self, In x, Out out, const Counts& send, const Counts& recv) {
        return submit<AnyArray>(self, send || recv ? uneven(self, {kAllToAllV}, x, out, send, recv)
                                                   : even(self, {kAllToAll}, x, out));
      },
      "x"_a, out, "send_counts"_a = nb::none(), "recv_counts"_a = nb::none(),
      "Sends part i of the first axis to rank i, and joins the parts that arrive.");
  group.def(
      "permute",
      [](const Self& self, In x, Out out, Peer source, Peer target) {
        const Call call{.operation = kPermute,
                        .source = source.value_or(kNoRank),
                        .target = target.value_or(kNoRank)};
        return submit<nb::any>(self, even(self, call, x, out));
      },
      "x"_a, out, nb::kw_only(), "source"_a.none(), "target"_a.none(),
      "Sends `x` to `target`, and returns what `source` sends. Every rank calls it.");
  group.def(
      "send",
      [](const Self& self, In x, int target, int64_t tag) {
        const Call call{.operation = kSend, .target = target, .tag = tag};
        return submit<nb::any>(self, even(self, call, x, std::nullopt));
      },
      "x"_a, "target"_a, tag, "Messages match in order for each sender, receiver and tag.");
  group.def(
      "recv",
      [](const Self& self, In out, Peer source, int64_t tag) {
        const Call call{.operation = kRecv, .source = source.value_or(kAnyRank), .tag = tag};
        return submit<AnyArray>(self, even(self, call, nb::none(), out));
      },
      "out"_a, "source"_a = nb::none(), tag, "Fills and returns `out`. None is any source.");
}

WorldHandle world_handle(const std::shared_ptr<Communicator>& world) {
  return {{std::make_shared<Rank>(Rank{world}), *world}};
}

nb::any allocate(const WorldHandle& handle, const Dims& dims, nb::handle dtype) {
  struct Block {
    std::shared_ptr<Communicator> world;
    void* data;
    ~Block() { world->free(data); }
  };
  const ElementType type = type_of_dtype(dtype);
  size_t bytes = bytes_of(type);
  for (const int64_t size : dims) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      bad_input("no array is {}", describe(type, dims));
    }
  }
  const auto& world = handle.rank->world;
  auto* block = new Block{world, (WithoutGil(), world->allocate(bytes))};
  const nb::capsule owner(block, [](void* held) noexcept { delete static_cast<Block*>(held); });
  return nb::borrow<nb::any>(array_at(block->data, type, dims, owner).object);
}

void close(const WorldHandle& handle) {
  handle.rank->forget_ended();
  const bool busy = handle.rank->requests > 0;
  const WithoutGil released;
  if (busy) handle.rank->world->abort("it closed its communicator without waiting for a request");
  handle.rank->world->leave();
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  while (thrown == nullptr) pause();  // Python is ending a daemon thread, as in ~WithoutGil.
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    if (PyErr_Occurred() != nullptr) return;  // See check_signals().
    const char* name = error.kind() == ErrorKind::kBadInput     ? "InputError"
                       : error.kind() == ErrorKind::kPeerFailed ? "PeerError"
                                                                : "InternalError";
    PyErr_Format(nb::module_::import_("shoal._errors").attr(name).ptr(), "%s", error.what());
  }
}

void bind_groups(nb::module_& module) {
  nb::class_<Started>(module, "Request", "A call in flight. Dropping it waits for it.")
      .def(
          "wait", [](Started& self) { return nb::borrow<nb::any>(self.wait()); },
          "Returns what the blocking call would.")
      .def(
          "test", [](Started& self) { return self.advance(/*block=*/false); },
          "Whether the call has ended.");

  nb::class_<Envelope>(module, "Envelope", "Describes a message.")
      .def_ro("source", &Envelope::source)
      .def_ro("count", &Envelope::count)
      .def_prop_ro("dtype",
                   [](const Envelope& self) { return nb::borrow<nb::any>(dtype_of(self.type)); });

  nb::class_<Starter> starter(module, "Starter",
                              "A group's calls, in the form that does not wait.");
  bind_calls(starter);

  nb::class_<GroupHandle> group(module, "Group", "An ordered set of ranks.");
  bind_calls(group);
  group.def_prop_ro("rank", [](const GroupHandle& self) { return self.group.rank(); })
      .def_prop_ro("size", [](const GroupHandle& self) { return self.group.size(); })
      .def_prop_ro("name", [](const GroupHandle& self) { return self.group.name(); })
      .def_prop_ro(
          "ranks",
          [](const GroupHandle& self) {
            return std::vector(self.group.ranks().begin(), self.group.ranks().end());
          },
          "The members' ranks in the job.")
      .def_prop_ro(
          "start", [](const GroupHandle& self) { return Starter{self}; },
          "`group.start.all_reduce(x)` returns a Request at once, and likewise every call.")
      .def(
          "probe",
          [](const GroupHandle& self, std::optional<int> source, int64_t tag) {
            return self.group.probe(source.value_or(kAnyRank), tag);
          },
          "source"_a = nb::none(), "tag"_a = 0, nb::call_guard<WithoutGil>(),
          "Waits for a message, and describes it without taking it.")
      .def(
          "split",
          [](const GroupHandle& self, int color, int key, const std::string& name) {
            const std::optional part = self.group.split(color, key, name);
            return part ? std::optional(GroupHandle{self.rank, *part}) : std::nullopt;
          },
          "color"_a, "key"_a = 0, "name"_a = "", nb::call_guard<WithoutGil>(),
          "Members of one colour form a group, ordered by key. A negative colour joins none.");
}

void bind_communicators(nb::module_& module) {
  nb::class_<WorldHandle, GroupHandle>(module, "Communicator",
                                       "One rank of a job, and the group of all its ranks.")
      .def(
          "group",
          [](const WorldHandle& self, const std::vector<int>& ranks, const std::string& name) {
            return GroupHandle{self.rank, self.rank->world->group(ranks, name)};
          },
          "ranks"_a, "name"_a = "", nb::call_guard<WithoutGil>(),
          "Called by the members alone, with the same arguments.")
      .def(
          "abort",
          [](const WorldHandle& self, const std::string& why) { self.rank->world->abort(why); },
          "reason"_a, nb::call_guard<WithoutGil>(), "Fails the job on every rank.")
      .def("close", close, "Tells the others that this rank has finished. Its arrays stay valid.");

  module.def("allocate", allocate, "world"_a, "shape"_a, "dtype"_a);
  module.def(
      "join",
      [](std::optional<double> timeout_s) {
        return world_handle(
            std::make_shared<Communicator>(Communicator::join(python_options(timeout_s))));
      },
      "timeout"_a.none(), nb::call_guard<WithoutGil>());
  module.def(
      "for_threads",
      [](int ranks, std::optional<double> timeout_s) {
        const auto all = std::make_shared<std::vector<Communicator>>(
            Communicator::for_threads(ranks, python_options(timeout_s)));
        std::vector<WorldHandle> handles;
        for (Communicator& world : *all) handles.push_back(world_handle({all, &world}));
        return handles;
      },
      "ranks"_a, "timeout"_a.none());
}

}  // namespace
}  // namespace shoal::python

NB_MODULE(_comm, module) {
  using namespace shoal::python;
  import_numpy();
  nb::set_leak_warnings(false);  // A daemon thread may hold a handle until the process ends.
  nb::register_exception_translator(translate);
  module.def("version", shoal_version);
  module.attr("ArrayT") = nb::type_var("ArrayT");
  bind_groups(module);
  bind_communicators(module);
}
