// Sources, ops by name, control flow and communication.
#include <cmath>

#include "base/call_attributes.h"
#include "graph/state.h"
#include "hlo/graph_operators.h"
#include "hlo/library_targets.h"
#include "hlo/parser.h"
#include "hlo/shape_inference.h"

namespace shoal {
namespace {

using namespace hlo;
using enum Opcode;
using graph::shape_of;
using graph::State;

Shapes shapes_of(const std::vector<ArrayType>& types) {
  Shapes shapes;
  std::ranges::transform(types, std::back_inserter(shapes), shape_of);
  return shapes;
}

/// NumPy's rule. Where it fails, the op's own check explains.
void broadcast_together(Builder& b, Instructions& operands) {
  Dims dims;
  for (const Instruction* operand : operands) {
    const Dims& own = operand->shape.dims;
    dims.insert(dims.begin(), std::max(own.size(), dims.size()) - dims.size(), 1);
    std::transform(own.rbegin(), own.rend(), dims.rbegin(), dims.rbegin(),
                   [](int64_t size, int64_t so_far) { return so_far == 1 ? size : so_far; });
  }
  for (Instruction*& operand : operands) {
    const Shape& shape = operand->shape;
    Dims kept;
    Dims places;
    for (int64_t d = 0, place = std::ssize(dims) - shape.rank(); d < shape.rank(); ++d, ++place) {
      if (shape.dims[d] == 1 && dims[place] != 1) continue;
      kept.push_back(shape.dims[d]);
      places.push_back(place);
    }
    if (kept == pick(dims, places)) operand = b.broadcast(b.reshape(operand, kept), dims, places);
  }
}

/// HLO's loops and branches take one tuple. This computation calls `body` on the elements at
/// `positions`, and lets `finish` make its result from the body's and the tuple's.
Computation* taking_tuple(
    Builder& outer, const Instruction& tuple, const State::Traced& body, const Dims& positions,
    const std::function<Instruction*(Builder&, Instructions, const Instructions&)>& finish) {
  Computation* wrapper = outer.module().make_computation(tuple.name);
  Builder b(outer.module(), *wrapper);
  b.set_origin(tuple);
  const Instructions elements = b.results(b.parameter(tuple.shape));
  Instruction* call = b.add(kCall, pick(elements, positions), {}, {}, {body.computation});
  wrapper->root = finish(b, b.results(call), elements);
  return wrapper;
}

/// An array of a loop or a branch varies wherever any of its sources does.
void merge_bounds(Shape& results, const State::Traced& body) {
  const Shapes& own = body.computation->root->shape.elements;
  for (size_t i = 0; i < std::min(own.size(), results.elements.size()); ++i) {
    if (own[i] == results.elements[i]) results.elements[i].bounded |= own[i].bounded;
  }
}

Values with_optional(Values values, const std::optional<Value>& last) {
  if (last) values.push_back(*last);
  return values;
}

}  // namespace

Graph::Graph(int ranks, const std::string& name) : state_(std::make_shared<State>(ranks, name)) {}

void Graph::declare_group(const std::string& name, int size) {
  const int64_t ranks = state_->module.ranks();
  if (names_the_world(name) || state_->groups.contains(name))
    bad_input("the group '{}' is declared already", name);
  if (size < 1 || size > ranks)
    bad_input("the group '{}' has 1 to {} members, not {}", name, ranks, size);
  state_->groups[name] = {size};
}

void Graph::declare_group(const std::string& name, const std::vector<Dims>& members) {
  const int size = members.empty() ? 0 : static_cast<int>(members[0].size());
  if (const std::string fault = members_fault(members, size, state_->module.ranks());
      !fault.empty())
    bad_input("the group '{}' {}", name, fault);
  declare_group(name, size);
  state_->groups[name].members = members;
}

void Graph::set_source(const std::string& place) {
  if (place != state_->user_code) state_->user_code = state_->module.keep_text(place);
}

shoal::Module Graph::build(const Values& results) const { return state_->build(results); }

Value Graph::parameter(const ArrayType& type) {
  if (state_->is_within_body()) bad_input("a parameter cannot be made within a body");
  return state_->value(state_->builder("parameter").parameter(shape_of(type)));
}

Value Graph::constant(const ArrayType& type, const void* elements) {
  const Shape shape = shape_of({type.type, type.dims});
  const auto* bytes = static_cast<const std::byte*>(elements);
  return state_->value(state_->builder("constant").constant(shape, {bytes, bytes + shape.bytes()}));
}

Value Graph::fill(const ArrayType& type, long double value) {
  const Shape shape = shape_of(type);
  if (is_float(real_type(shape.type)))
    return state_->value(state_->builder("fill").fill(shape, static_cast<double>(value)));
  const long double end = std::ldexp(1.0L, info(shape.type).bits - (is_signed(shape.type) ? 1 : 0));
  if (value != std::trunc(value) || value >= end || value < (is_signed(shape.type) ? -end : 0))
    bad_input("{} is no value of {}", value, name_of(shape.type));
  const int64_t bits =
      value < 0 ? static_cast<int64_t>(value) : static_cast<int64_t>(static_cast<uint64_t>(value));
  return state_->value(state_->builder("fill").fill_integer(shape, bits));
}

Value Graph::iota(const ArrayType& type, int64_t dim) {
  return state_->value(state_->builder("iota").iota(shape_of({type.type, type.dims}), dim));
}

Value Graph::rank() { return convert(op("replica-id", {})[0], ElementType::kS32); }

Values Graph::op(std::string_view name, const Values& operands, std::string_view attributes,
                 const std::vector<ArrayType>& types,
                 const std::vector<ScalarFunction>& functions) {
  const std::optional<Opcode> opcode = opcode_named(name);
  if (!opcode || opcode == kParameter || opcode == kConstant)
    bad_input("'{}' is not an op that takes operands", name);
  std::vector<Computation*> called;
  for (const ScalarFunction& function : functions) {
    Shapes scalars;
    for (const ElementType type : function.parameters) scalars.push_back(shape_of({type}));
    const auto [computation, captured] = state_->trace(scalars, function.body);
    if (!captured.empty()) bad_input("the function of a {} cannot use values from around it", name);
    if (computation->root->operands.size() == 1) computation->root = computation->root->operands[0];
    called.push_back(computation);
  }
  Instructions nodes = state_->nodes(operands);
  Builder b = state_->builder(name);
  if (op_info(*opcode).op_class == OpClass::kElementwise) broadcast_together(b, nodes);
  return state_->values(b.results(b.add(
      *opcode, nodes, parse_attributes(attributes),
      types.empty() ? std::nullopt : std::optional(Shape::of_results(shapes_of(types))), called)));
}

Values Graph::while_loop(const Values& state, const Body& condition, const Body& body) {
  Shapes shapes;
  for (const Value& value : state) shapes.push_back({value.type()});
  const State::Traced test = state_->trace(shapes, condition);
  const State::Traced step = state_->trace(shapes, body);
  Builder b = state_->builder("while");
  Instruction* all = b.tuple(state_->nodes(joined(joined(state, test.captured), step.captured)));
  const auto expect = [&](const State::Traced& traced, const Shape& wanted, std::string_view what) {
    const Shape& got = traced.computation->root->shape;
    if (got != wanted)
      bad_input("while_loop: the {} gives {}, not {}", what, to_string(got), to_string(wanted));
  };
  expect(test, Shape::tuple({Shape::array(ElementType::kPred)}), "condition");
  expect(step, Shape::tuple(shapes), "body");
  merge_bounds(all->shape, step);

  const int64_t count = std::ssize(state);
  const int64_t middle = count + std::ssize(test.captured);
  Computation* tests = taking_tuple(b, *all, test, sequence(0, middle),
                                    [](Builder&, Instructions go, const auto&) { return go[0]; });
  Computation* steps = taking_tuple(
      b, *all, step, joined(sequence(0, count), sequence(middle, std::ssize(all->operands))),
      [&](Builder& c, Instructions next, const Instructions& elements) {
        return c.tuple(joined(std::move(next), {elements.begin() + count, elements.end()}));
      });
  return state_->values(
      pick(b.results(b.add(kWhile, {all}, {}, {}, {tests, steps})), sequence(0, count)));
}

Values Graph::conditional(const Value& index, const std::vector<Body>& branches) {
  if (branches.empty()) bad_input("a conditional needs a branch");
  std::vector<State::Traced> traced;
  traced.reserve(branches.size());
  for (const Body& branch : branches) traced.push_back(state_->trace({}, branch));
  Builder b = state_->builder("conditional");
  Instructions operands{state_->node(index)};
  std::vector<Computation*> called;
  Shape shape = traced[0].computation->root->shape;
  for (const State::Traced& branch : traced) {
    operands.push_back(b.tuple(state_->nodes(branch.captured)));
    called.push_back(taking_tuple(
        b, *operands.back(), branch, sequence(0, std::ssize(branch.captured)),
        [](Builder& c, Instructions results, const auto&) { return c.tuple(std::move(results)); }));
    merge_bounds(shape, branch);
  }
  return state_->values(b.results(b.add(kConditional, operands, {}, shape, called)));
}

Values Graph::custom_call(const std::string& target, const Values& operands,
                          const std::vector<ArrayType>& types, const std::string& attributes,
                          bool has_side_effect) {
  parse_call_attributes(attributes);  // To refuse them now.
  const Instructions nodes = state_->nodes(operands);
  Builder b = state_->builder("custom-call");
  return state_->values(b.results(
      b.add(kCustomCall, nodes,
            {attr::kCustomCallTarget(target), attr::kApiVersion({"API_VERSION_TYPED_FFI"}),
             attr::kBackendConfig({attributes}), attr::kHasSideEffect(has_side_effect)},
            Shape::of_results(shapes_of(types)))));
}

Values Graph::communicate(Operation operation, const Values& operands, const Settings& settings,
                          const std::optional<ArrayType>& type) {
  const auto* kind = std::ranges::find(kGraphOperators, operation, &GraphOperator::operation);
  if (kind == std::end(kGraphOperators))
    bad_input("graphs have no operator {}", name_of(operation));
  const std::string_view name = kind->target.substr(target::kPrefix.size());
  State::Group group{state_->module.ranks()};
  Dictionary words;
  if (!names_the_world(settings.group)) {
    if (!state_->groups.contains(settings.group))
      bad_input("{}: the group '{}' has not been declared", name, settings.group);
    group = state_->groups[words["group"] = settings.group];
  }
  words["group_size"] = std::to_string(group.size);
  const auto* reduction =
      std::ranges::find(kGraphReductions, settings.reduction, &GraphReduction::reduction);
  if (settings.reduction != Reduction::kSum)
    words["reduction"] =
        reduction != std::end(kGraphReductions) ? reduction->name : name_of(settings.reduction);
  if (settings.root != 0) words["root"] = std::to_string(settings.root);
  if (settings.tag != 0) words["tag"] = std::to_string(settings.tag);
  if (settings.fusion_id) words["fusion_id"] = std::to_string(*settings.fusion_id);

  Instruction call{
      {attr::kCustomCallTarget(std::string(kind->target)), attr::kFrontendAttributes(words)},
      kCustomCall,
      std::string(name),
      {},
      state_->nodes(operands)};
  if (!group.members.empty()) call.set(attr::kReplicaGroups(group.members));
  std::optional<Shape> shape = type ? std::optional(shape_of(*type)) : std::nullopt;
  if (settings.bound) {
    if (operation < Operation::kAllGatherV || operation >= Operation::kSend)
      bad_input("{} has no setting 'bound'", name);
    (shape = infer_shape(call, nullptr))->dims[0] = *settings.bound;
  }
  Builder b = state_->builder(name);
  return state_->values(b.results(b.add(kCustomCall, call.operands, call, shape)));
}

Value Graph::all_gather_v(const Value& x, const Value& counts,
                          const std::optional<Value>& displacements, const Settings& settings) {
  return communicate(Operation::kAllGatherV, with_optional({x, counts}, displacements),
                     settings)[0];
}

Value Graph::reduce_scatter_v(const Value& x, const Value& counts,
                              const std::optional<Value>& displacements, const Settings& settings) {
  return communicate(Operation::kReduceScatterV, with_optional({x, counts}, displacements),
                     settings)[0];
}

}  // namespace shoal
