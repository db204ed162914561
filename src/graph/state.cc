#include "graph/state.h"

#include "compiler/public_module.h"
#include "hlo/scanner.h"
#include "hlo/shape_inference.h"
#include "hlo/value_syntax.h"

namespace shoal {
namespace graph {

using namespace hlo;

State::State(int ranks, const std::string& name) {
  if (ranks < 1 || ranks > kMaxRanks)
    bad_input("a program has 1 to {} ranks, not {}", kMaxRanks, ranks);
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (name.empty() || !std::ranges::all_of(name, is_plain))
    bad_input("a graph's name has letters, digits and underscores, unlike '{}'", name);
  module.name = name;
  module.replicas = ranks;
  module.partitions = 1;
  module.source.file = module.keep_text(name);
  module.entry = module.make_computation("main");
  scopes_.push_back({{module.entry}});
}

Builder State::builder(std::string_view name) {
  origin_ = module.make_instruction();
  origin_->name = fmt::format("{}.{}", name, ++named_);
  origin_->source = {module.source.file, 0, 0, user_code};
  Builder b(module, *scopes_.back().traced.computation);
  b.set_origin(*origin_);
  return b;
}

Instruction* State::node_in(const Value& value, size_t depth) {
  if (value.state_.get() != this) bad_input("%{} belongs to another graph", value.node_->name);
  Scope& scope = scopes_[depth];
  if (value.scope_ == scope.traced.computation) return value.node_;
  if (depth == 0)
    bad_input("%{} was made within a body, and cannot be used outside it", value.node_->name);
  if (!scope.parameters_by_captured.contains(value.node_)) {
    Builder b(module, *scope.traced.computation);
    b.set_origin(*value.node_);
    scope.parameters_by_captured[value.node_] = b.parameter(node_in(value, depth - 1)->shape);
    scope.traced.captured.push_back(value);
  }
  return scope.parameters_by_captured[value.node_];
}

Instructions State::nodes(const Values& values) {
  Instructions all;
  all.reserve(values.size());
  for (const Value& value : values) all.push_back(node(value));
  return all;
}

Value State::value(Instruction* node) {
  if (!node->shape.is_array()) refuse(*node, "gives {}, not arrays", to_string(node->shape));
  return {shared_from_this(), node, scopes_.back().traced.computation};
}

Values State::values(const Instructions& nodes) {
  Values all;
  all.reserve(nodes.size());
  for (Instruction* node : nodes) all.push_back(value(node));
  return all;
}

State::Traced State::trace(const Shapes& parameters, const Body& body) {
  constexpr size_t kMostDepth = kMaxNesting / 2 - 1;  // Each level is two computations.
  if (scopes_.size() > kMostDepth) bad_input("bodies nest more than {} deep", kMostDepth);
  scopes_.push_back({{module.make_computation("body")}});
  const std::unique_ptr<State, void (*)(State*)> leave(
      this, [](State* state) { state->scopes_.pop_back(); });
  Builder b = builder("argument");
  Instructions arguments;
  for (const Shape& shape : parameters) arguments.push_back(b.parameter(shape));
  b.computation().root = b.tuple(nodes(body(values(arguments))));
  return scopes_.back().traced;
}

shoal::Module State::build(const Values& results) {
  if (is_within_body()) bad_input("a graph cannot be built from within one of its bodies");
  module.entry->root = builder("results").tuple(nodes(results));
  return shoal::Module(std::make_shared<shoal::Module::State>(
      shoal::Module::State{module.clone(), shared_from_this()}));
}

Shape shape_of(const ArrayType& type) {
  if (static_cast<size_t>(type.type) >= std::size(kElementTypes))
    bad_input("{} is not an element type", static_cast<int>(type.type));
  Shape shape{type};
  if (const std::string fault = size_fault(shape); !fault.empty()) bad_input("{}", fault);
  if (uint64_t{type.bounded} >> shape.rank() != 0)
    bad_input("{} is marked as bounded in a dimension that it lacks", to_string(shape));
  return shape;
}

}  // namespace graph

const ArrayType& Value::type() const { return node_->shape; }
Graph Value::graph() const { return Graph(state_); }

ArrayType parse_array_type(std::string_view text) {
  const std::string quoted = fmt::format("'{}'", text);
  hlo::Scanner scanner(text, {quoted, 1, 1});
  hlo::Shape shape = parse_shape(scanner);
  if (!shape.is_array() || !scanner.at_end()) bad_input("{} is not the type of an array", quoted);
  return shape;
}

}  // namespace shoal
