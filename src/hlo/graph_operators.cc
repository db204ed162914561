#include "hlo/graph_operators.h"

#include <fmt/format.h>

#include "base/parse_number.h"
#include "hlo/inference.h"
#include "hlo/value_syntax.h"

namespace shoal::hlo {
namespace {

int64_t number_in(const Instruction& op, const std::string& key, const std::string& text) {
  int64_t value = 0;
  if (!parse_number(text, value)) refuse(op, "{} is '{}', not a whole number", key, text);
  return value;
}

void expect_list(const Inference& in, int64_t i, const Dims& dims, std::string_view what) {
  if (!is_integer(in.array(i).type) || in.array(i).dims != dims || in.array(i).bounded != 0) {
    refuse(in.op, "{} must be integers of shape [{}] for a group of {}, not {}", what,
           fmt::format("{}", fmt::join(dims, ",")), dims[0], to_string(in.array(i)));
  }
}

void expect_peer(const Inference& in, int64_t i) {
  if (!in.array(i).is_scalar() || !is_integer(in.array(i).type))
    refuse(in.op, "the peer must be an integer scalar, not {}", to_string(in.array(i)));
}

/// The operand, with the number of rows in the result.
Shape with_rows(const Inference& in, Wide rows) {
  Shape result = in.array(0).with_type(in.array(0).type);
  result.dims[0] = saturate(rows);
  return result;
}

/// The bound is the declared one, or else one that holds if all ranks have operands like this one.
Shape infer_variable(const Inference& in, const GraphNode& node) {
  const Operation operation = node.kind->operation;
  const bool is_flat =
      operation == Operation::kAllToAllV || operation == Operation::kAllToAllMatrix;
  const Shape& x = in.array(0);
  if (!is_flat && x.bounded > 1) refuse(in.op, "only the first size of {} may vary", to_string(x));
  for (int64_t i = 1; i < in.operand_count(); ++i) {
    const bool is_matrix = operation == Operation::kAllToAllMatrix;
    expect_list(in, i, Dims(is_matrix ? 2 : 1, node.group_size),
                i % 2 == 0  ? "displacements"
                : is_matrix ? "the square matrix of counts"
                            : "counts");
  }
  Shape result = is_flat ? x.with_dims({x.count()}) : x.with_type(x.type);
  if (operation != Operation::kReduceScatterV)
    result.dims[0] = saturate(Wide{result.dims[0]} * node.group_size);
  if (in.has_declared() && in.declared_array().rank() > 0) result.dims[0] = in.declared().dims[0];
  result.bounded = 1;
  return result;
}

}  // namespace

const GraphOperator* graph_operator_named(std::string_view target) {
  const auto* found = std::ranges::find(kGraphOperators, target, &GraphOperator::target);
  return found == std::end(kGraphOperators) ? nullptr : found;
}

const GraphOperator& graph_operator_for(Operation operation) {
  return *std::ranges::find(kGraphOperators, operation, &GraphOperator::operation);
}

bool names_the_world(std::string_view group) {
  return group.empty() || group == "world" || group == "hccl_world_group";
}

std::string members_fault(const Groups& members, int64_t size, int64_t ranks) {
  std::vector<bool> seen(ranks);
  for (const Dims& list : members) {
    if (std::ssize(list) != size) return fmt::format("has {} members, not {}", list.size(), size);
    for (const int64_t rank : list) {
      if (rank < 0 || rank >= ranks)
        return fmt::format("names rank {} in a job of {}", rank, ranks);
      if (seen[rank]) return fmt::format("names rank {} twice", rank);
      seen[rank] = true;
    }
  }
  return "";
}

std::optional<GraphNode> graph_node(const Instruction& op) {
  GraphNode node{graph_operator_named(op.get(attr::kCustomCallTarget))};
  if (node.kind == nullptr || !op.is(Opcode::kCustomCall)) return std::nullopt;
  const Dictionary& settings = op.get(attr::kFrontendAttributes);
  if (!settings.contains("group_size")) refuse(op, "needs the frontend attribute group_size");
  for (const auto& [key, text] : settings) {
    if (key == "group") {
      node.group = names_the_world(text) ? "" : text;
    } else if (key == "group_size") {
      node.group_size = number_in(op, key, text);
    } else if (key == "reduction" && node.kind->reduces) {
      const auto* found = std::ranges::find(kGraphReductions, text, &GraphReduction::name);
      if (found == std::end(kGraphReductions))
        refuse(op, "the reduction is '{}', not sum, prod, min or max", text);
      node.reduction = found->opcode;
    } else if (key == "root" && node.kind->is_rooted) {
      node.root = number_in(op, key, text);
    } else if (key == "tag" && node.kind->operation >= Operation::kSend) {
      node.tag = number_in(op, key, text);
    } else if (key == "fusion_id" && node.kind->most_operands == SIZE_MAX) {
      node.fusion_id = number_in(op, key, text);
    } else {
      refuse(op, "{} has no setting '{}'", node.kind->target, key);
    }
  }
  if (node.group_size < 1 || node.group_size > kMaxRanks)
    refuse(op, "a group has 1 to {} members, not {}", kMaxRanks, node.group_size);
  if (node.root < 0 || node.root >= node.group_size)
    refuse(op, "the root is {}, but the group has ranks 0 to {}", node.root, node.group_size - 1);
  if (node.tag < 0) refuse(op, "the tag is {}, but must not be negative", node.tag);
  return node;
}

Shape infer_graph_node(const Inference& in, const GraphNode& node) {
  const Operation operation = node.kind->operation;
  in.expect_operands(in.op.operands.size() >= node.kind->least_operands &&
                     in.op.operands.size() <= node.kind->most_operands);
  Shapes arrays;
  for (int64_t i = 0; i < in.operand_count(); ++i) {
    arrays.push_back(in.array(i).with_type(in.array(i).type));
    if (is_complex(arrays[i].type) && node.reduction != Opcode::kAdd &&
        node.reduction != Opcode::kMultiply) {
      refuse(in.op, "{} has no minimum or maximum", to_string(arrays[i]));
    }
  }
  if (operation == Operation::kSend || operation == Operation::kRecv) {
    expect_peer(in, in.operand_count() - 1);
    return operation == Operation::kSend ? Shape::tuple({}) : in.declared_array();
  }
  if (operation <= Operation::kBroadcast) return Shape::of_results(arrays);
  if (arrays[0].is_scalar() && operation < Operation::kAllToAllV)
    refuse(in.op, "needs an array of rows, not {}", to_string(arrays[0]));
  if (operation >= Operation::kAllGatherV) return infer_variable(in, node);
  const int64_t rows = arrays[0].dims[0];
  if (operation == Operation::kAllGather) return with_rows(in, Wide{rows} * node.group_size);
  if (rows % node.group_size != 0)
    refuse(in.op, "{} rows do not divide among a group of {}", rows, node.group_size);
  return with_rows(in, operation == Operation::kAllToAll ? rows : rows / node.group_size);
}

}  // namespace shoal::hlo
