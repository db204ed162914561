#include "compiler/named_groups.h"

#include "hlo/graph_operators.h"

namespace shoal::compiler {
namespace {

/// Calls `visit(thunk, action)` for each action on a named group.
void for_each_use(auto& thunks, const auto& visit) {
  for (auto& thunk : thunks) {
    for (auto& body : thunk.bodies) for_each_use(body, visit);
    std::visit(
        [&](auto& action) {
          if constexpr (requires { action.group_name; }) {
            if (!action.group_name.empty()) visit(thunk, action);
          }
        },
        thunk.action);
  }
}

}  // namespace

bool has_named_groups(const runtime::Program& program) {
  bool found = false;
  for_each_use(program.thunks, [&](const auto&, const auto&) { found = true; });
  return found;
}

void bind_groups(runtime::Program& program, const NamedGroups& groups) {
  for_each_use(program.thunks, [&](const runtime::Thunk& thunk, auto& action) {
    const auto given = groups.find(action.group_name);
    const Dims& declared = (*action.groups)[0];
    const std::string fault =
        given != groups.end()
            ? hlo::members_fault(given->second, std::ssize(declared), program.ranks)
        : declared[0] == kNoRank
            ? "has no members: give them when the program is loaded, or with --group"
            : "";
    if (!fault.empty())
      bad_input("{}: {}: the group '{}' {}", thunk.source, thunk.name, action.group_name, fault);
    if (given != groups.end()) action.groups = given->second;
  });
}

}  // namespace shoal::compiler
