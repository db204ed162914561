// shoal.Graph. docs/graphs.md is the manual.
#include "shoal/graph.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/fail.h"
#include "graph.h"

namespace shoal::python {
namespace {

using namespace nb::literals;
using Type = std::variant<ArrayType, std::string>;
using Peer = std::variant<Value, int>;
using Several = std::variant<Value, Values>;
using Number = std::optional<int64_t>;
using Text = const std::string&;

ArrayType type_of(const Type& type) {
  const auto* text = std::get_if<std::string>(&type);
  return text != nullptr ? parse_array_type(*text) : std::get<ArrayType>(type);
}

std::vector<ArrayType> types_of(const std::vector<Type>& types) {
  std::vector<ArrayType> all;
  std::ranges::transform(types, std::back_inserter(all), type_of);
  return all;
}

Values values_of(const Several& values) {
  const auto* one = std::get_if<Value>(&values);
  return one != nullptr ? Values{*one} : std::get<Values>(values);
}

/// The graph, which will name the Python line that is running in the nodes that follow.
Graph here(Graph graph) {
  if (PyFrameObject* frame = PyEval_GetFrame()) {
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    graph.set_source(fmt::format("{}:{}", nb::str(code.attr("co_filename")).c_str(),
                                 PyFrame_GetLineNumber(frame)));
  }
  return graph;
}

template <typename Result, typename... Args>
auto here(Result (Graph::*method)(Args...)) {
  return [method](const Graph& graph, Args... args) {
    return (here(graph).*method)(std::forward<Args>(args)...);
  };
}

Body body_of(const nb::callable& function) {
  return [function](const Values& arguments) {
    const nb::object results = function(*nb::cast(arguments));
    Several several = Values();
    if (!results.is_none() && !nb::try_cast(results, several))
      bad_input("a body returns values of its graph, not {}", nb::repr(results).c_str());
    return values_of(several);
  };
}

Reduction reduction_of(Text name) {
  constexpr std::string_view kNames[] = {"sum", "prod", "min", "max"};  // In Reduction's order.
  const auto* found = std::ranges::find(kNames, name == "product" ? "prod" : name);
  if (found == std::end(kNames))
    bad_input("the reduction is '{}', not sum, prod, min or max", name);
  return static_cast<Reduction>(found - kNames);
}

Value value_of(Graph graph, const Peer& peer) {
  const auto* value = std::get_if<Value>(&peer);
  return value != nullptr ? *value : graph.fill({ElementType::kS32}, std::get<int>(peer));
}

/// One result for one array, and a list for a list.
Several communicate(const Graph& graph, Operation operation, const Several& x,
                    const Settings& settings) {
  Values results = here(graph).communicate(operation, values_of(x), settings);
  return std::holds_alternative<Value>(x) ? Several(results[0]) : Several(std::move(results));
}

/// Integers stay exact.
using Scalar = std::variant<double, int64_t, uint64_t>;

long double exactly(const Scalar& number) {
  return std::visit([](auto value) { return static_cast<long double>(value); }, number);
}

Value beside(const Value& model, const std::variant<Value, Scalar>& other) {
  const auto* value = std::get_if<Value>(&other);
  return value != nullptr
             ? *value
             : model.graph().fill({model.type().type}, exactly(std::get<Scalar>(other)));
}

/// As Python's operator: a remainder has the sign of the divisor.
Value operate(std::string_view op, const Value& a, const Value& b, std::string_view attributes) {
  Value result = shoal::apply(op, a, b, attributes);
  if (op != "remainder") return result;
  const Value opposed = shoal::apply("or", shoal::apply("and", result < 0, b > 0),
                                     shoal::apply("and", result > 0, b < 0));
  return a.graph().op("select", {opposed, result + b, result})[0];
}

void bind_values(nb::module_& module) {
  nb::class_<Value> value(module, "Value", "An array that a graph computes on each rank.");
  value.def_prop_ro("type", [](const Value& self) { return self.type(); })
      .def("__repr__", [](const Value& self) { return "Value(" + to_string(self.type()) + ")"; })
      .def("__bool__",
           [](const Value&) -> bool {
             bad_input("a value is known only at run time: use Graph.conditional");
           })
      .def("__neg__", [](const Value& self) { return here(self.graph()).op("negate", {self})[0]; })
      .def("__matmul__",
           [](const Value& a, const Value& b) { return here(a.graph()).matmul(a, b); });
  value.attr("__array_ufunc__") = nb::none();  // NumPy's scalars then leave the operators to these.

  struct Operator {
    const char *method, *reflected, *op, *attributes = "";
  };
  constexpr Operator kOperators[] = {{"__add__", "__radd__", "add"},
                                     {"__sub__", "__rsub__", "subtract"},
                                     {"__mul__", "__rmul__", "multiply"},
                                     {"__truediv__", "__rtruediv__", "divide"},
                                     {"__mod__", "__rmod__", "remainder"},
                                     {"__and__", "__rand__", "and"},
                                     {"__or__", "__ror__", "or"},
                                     {"__lt__", nullptr, "compare", "direction=LT"},
                                     {"__le__", nullptr, "compare", "direction=LE"},
                                     {"__gt__", nullptr, "compare", "direction=GT"},
                                     {"__ge__", nullptr, "compare", "direction=GE"},
                                     {"equals", nullptr, "compare", "direction=EQ"}};
  for (const Operator& entry : kOperators) {
    value.def(entry.method, [entry](const Value& a, const std::variant<Value, Scalar>& b) {
      here(a.graph());
      return operate(entry.op, a, beside(a, b), entry.attributes);
    });
    if (entry.reflected == nullptr) continue;
    value.def(entry.reflected, [entry](const Value& b, const Scalar& a) {
      here(b.graph());
      return operate(entry.op, beside(b, a), b, entry.attributes);
    });
  }
}

void bind_computing(nb::class_<Graph>& graph) {
  using Function = std::pair<std::vector<nb::object>, nb::callable>;
  graph
      .def(
          "parameter",
          [](const Graph& self, const Type& type) { return here(self).parameter(type_of(type)); },
          "type"_a, "Of a type such as 'f32[<=64,8]'.")
      .def(
          "constant",
          [](const Graph& self, nb::handle object) {
            const Array array = input_array(object);
            return here(self).constant({array.type, {array.dims.begin(), array.dims.end()}},
                                       array.data);
          },
          "array"_a)
      .def(
          "fill",
          [](const Graph& self, const Type& type, const Scalar& value) {
            return here(self).fill(type_of(type), exactly(value));
          },
          "type"_a, "value"_a)
      .def(
          "iota",
          [](const Graph& self, const Type& type, int64_t dim) {
            return here(self).iota(type_of(type), dim);
          },
          "type"_a, "dim"_a = 0)
      .def("rank", here(&Graph::rank), "In the world, as an s32.")
      .def(
          "op",
          [](const Graph& self, Text name, const Values& operands, Text attributes,
             const std::vector<Type>& types, const std::vector<Function>& functions) {
            std::vector<ScalarFunction> callees;
            for (const auto& [dtypes, function] : functions) {
              callees.push_back({{}, body_of(function)});
              std::ranges::transform(dtypes, std::back_inserter(callees.back().parameters),
                                     type_of_dtype);
            }
            return here(self).op(name, operands, attributes, types_of(types), callees);
          },
          "name"_a, "operands"_a, "attributes"_a = "", "types"_a = nb::tuple(),
          "functions"_a = nb::tuple(),
          "The results of any op of HLO. Each function is a pair: its parameters' dtypes, and a "
          "body.")
      .def(
          "apply",
          [](const Graph& self, Text name, const nb::args& operands) {
            Values values;
            if (!nb::try_cast(operands, values)) bad_input("{} takes values of its graph", name);
            return here(self).op(name, values).at(0);
          },
          "name"_a, "operands"_a, "An op without attributes, such as 'tanh' or 'select'.")
      .def(
          "convert",
          [](const Graph& self, const Value& x, nb::handle dtype) {
            return here(self).convert(x, type_of_dtype(dtype));
          },
          "x"_a, "dtype"_a)
      .def(
          "reduce",
          [](const Graph& self, const Value& x, const Dims& dims, Text reduction) {
            return here(self).reduce(x, dims, reduction_of(reduction));
          },
          "x"_a, "dims"_a, "reduction"_a = "sum")
      .def("cumsum", here(&Graph::cumsum), "x"_a, "dim"_a = 0)
      .def("reshape", here(&Graph::reshape), "x"_a, "dims"_a)
      .def("transpose", here(&Graph::transpose), "x"_a, "order"_a)
      .def("slice", here(&Graph::slice), "x"_a, "start"_a, "stop"_a, "dim"_a = 0)
      .def("concatenate", here(&Graph::concatenate), "parts"_a, "dim"_a = 0)
      .def("take", here(&Graph::take), "x"_a, "indices"_a)
      .def("scatter_add", here(&Graph::scatter_add), "x"_a, "indices"_a, "rows"_a)
      .def("argsort", here(&Graph::argsort), "x"_a)
      .def("size", here(&Graph::size), "x"_a, "dim"_a = 0, "The true size, as an s32.")
      .def("resize", here(&Graph::resize), "x"_a, "size"_a, "dim"_a = 0)
      .def(
          "while_loop",
          [](const Graph& self, const Values& state, const nb::callable& condition,
             const nb::callable& body) {
            return here(self).while_loop(state, body_of(condition), body_of(body));
          },
          "state"_a, "condition"_a, "body"_a, "Both functions take the state's values.")
      .def(
          "conditional",
          [](const Graph& self, const Value& index, const std::vector<nb::callable>& branches) {
            std::vector<Body> bodies;
            std::ranges::transform(branches, std::back_inserter(bodies), body_of);
            return here(self).conditional(index, bodies);
          },
          "index"_a, "branches"_a)
      .def(
          "custom_call",
          [](const Graph& self, Text target, const Values& operands, const std::vector<Type>& types,
             Text attributes, bool has_side_effect) {
            return here(self).custom_call(target, operands, types_of(types), attributes,
                                          has_side_effect);
          },
          "target"_a, "operands"_a, "types"_a, "attributes"_a = "", "has_side_effect"_a = false);
}

void bind_communication(nb::class_<Graph>& graph) {
  using Optional = const std::optional<Value>&;
  const auto group = "group"_a = "";
  const auto reduction = "reduction"_a = "sum";
  const auto root = "root"_a = 0;
  const auto tag = "tag"_a = 0;
  const auto bound = "bound"_a = nb::none();
  const auto fusion_id = "fusion_id"_a = nb::none();
  const auto displacements = "displacements"_a = nb::none();
  graph
      .def(
          "all_reduce",
          [](const Graph& self, const Several& x, Text how, Text name, Number id) {
            return communicate(self, Operation::kAllReduce, x,
                               {.group = name, .reduction = reduction_of(how), .fusion_id = id});
          },
          "x"_a, reduction, nb::kw_only(), group, fusion_id)
      .def(
          "broadcast",
          [](const Graph& self, const Several& x, int from, Text name, Number id) {
            return communicate(self, Operation::kBroadcast, x,
                               {.group = name, .root = from, .fusion_id = id});
          },
          "x"_a, root, nb::kw_only(), group, fusion_id)
      .def(
          "reduce_to_root",
          [](const Graph& self, const Value& x, int to, Text how, Text name) {
            return here(self).reduce_to_root(x, {name, reduction_of(how), to});
          },
          "x"_a, root, reduction, nb::kw_only(), group)
      .def(
          "all_gather",
          [](const Graph& self, const Value& x, Text name) {
            return here(self).all_gather(x, {name});
          },
          "x"_a, nb::kw_only(), group)
      .def(
          "reduce_scatter",
          [](const Graph& self, const Value& x, Text how, Text name) {
            return here(self).reduce_scatter(x, {name, reduction_of(how)});
          },
          "x"_a, reduction, nb::kw_only(), group)
      .def(
          "all_to_all",
          [](const Graph& self, const Value& x, Text name) {
            return here(self).all_to_all(x, {name});
          },
          "x"_a, nb::kw_only(), group)
      .def(
          "all_gather_v",
          [](const Graph& self, const Value& x, const Value& counts, Optional offsets, Text name,
             Number most) {
            return here(self).all_gather_v(x, counts, offsets, {.group = name, .bound = most});
          },
          "x"_a, "counts"_a, displacements, nb::kw_only(), group, bound)
      .def(
          "reduce_scatter_v",
          [](const Graph& self, const Value& x, const Value& counts, Optional offsets, Text how,
             Text name, Number most) {
            return here(self).reduce_scatter_v(
                x, counts, offsets, {.group = name, .reduction = reduction_of(how), .bound = most});
          },
          "x"_a, "counts"_a, displacements, reduction, nb::kw_only(), group, bound)
      .def(
          "all_to_all_v",
          [](const Graph& self, const Value& x, const Value& sent, const Value& from,
             const Value& received, const Value& to, Text name, Number most) {
            return here(self).all_to_all_v(x, sent, from, received, to,
                                           {.group = name, .bound = most});
          },
          "x"_a, "send_counts"_a, "send_displacements"_a, "receive_counts"_a,
          "receive_displacements"_a, nb::kw_only(), group, bound)
      .def(
          "all_to_all_vc",
          [](const Graph& self, const Value& x, const Value& counts, Text name, Number most) {
            return here(self).all_to_all_vc(x, counts, {.group = name, .bound = most});
          },
          "x"_a, "counts"_a, nb::kw_only(), group, bound)
      .def(
          "send",
          [](const Graph& self, const Value& x, const Peer& peer, int64_t label, Text name) {
            here(self).send(x, value_of(self, peer), {.group = name, .tag = label});
          },
          "x"_a, "peer"_a, tag, nb::kw_only(), group)
      .def(
          "receive",
          [](const Graph& self, const Type& type, const Peer& peer, int64_t label, Text name) {
            return here(self).receive(type_of(type), value_of(self, peer),
                                      {.group = name, .tag = label});
          },
          "type"_a, "peer"_a, tag, nb::kw_only(), group);
}

}  // namespace

void bind_graphs(nb::module_& module) {
  bind_values(module);
  nb::class_<Graph> graph(module, "Graph", "What each rank runs, built node by node.");
  graph.def(nb::init<int, Text>(), "ranks"_a, "name"_a = "graph")
      .def("declare_group", nb::overload_cast<Text, int>(&Graph::declare_group), "name"_a, "size"_a,
           "A named group whose members are given when the program is loaded.")
      .def("declare_group",
           nb::overload_cast<Text, const std::vector<Dims>&>(&Graph::declare_group), "name"_a,
           "members"_a, "One whose members are known now, as lists of one length.")
      .def(
          "build",
          [](const Graph& self, const Several& results) { return self.build(values_of(results)); },
          "results"_a, "The module that takes the parameters in the order of their making.");
  bind_computing(graph);
  bind_communication(graph);
}

}  // namespace shoal::python
