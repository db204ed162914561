#include "comm/api/failing_together.h"
#include "compiler/compile.h"
#include "compiler/load.h"
#include "compiler/module_file.h"
#include "compiler/named_groups.h"
#include "compiler/public_module.h"
#include "hlo/parser.h"
#include "hlo/printer.h"
#include "runtime/ffi/plugins.h"
#include "runtime/instance.h"
#include "shoal/program.h"

namespace shoal {
namespace {

std::vector<ArrayType> types_of(const std::vector<runtime::Argument>& arguments) {
  std::vector<ArrayType> types;
  types.reserve(arguments.size());
  for (const runtime::Argument& argument : arguments) types.push_back(argument.type);
  return types;
}

const runtime::Argument& checked(const std::vector<runtime::Argument>& arguments, size_t i,
                                 std::string_view what) {
  if (i >= arguments.size())
    bad_input("there is no {0} {1}: the program has {2} {0}s", what, i, arguments.size());
  return arguments[i];
}

std::shared_ptr<const runtime::Program> with_groups(std::shared_ptr<const runtime::Program> program,
                                                    const std::vector<Group>& groups) {
  if (!compiler::has_named_groups(*program)) return program;
  compiler::NamedGroups members;
  for (const Group& group : groups)
    members[group.name()].emplace_back(group.ranks().begin(), group.ranks().end());
  const auto own = std::make_shared<runtime::Program>(*program);
  compiler::bind_groups(*own, members);
  return own;
}

}  // namespace

struct Program::State {
  runtime::Program program;
};

struct LoadedProgram::State {
  State(std::shared_ptr<const runtime::Program> compiled, Communicator& rank)
      : program(std::move(compiled)), world(rank), instance(compiler::load(*program, world)) {}

  runtime::Instance& with_own_buffers() const {
    if (program->caller_buffers) bad_input("the program was compiled for the caller's buffers");
    return *instance;
  }

  std::shared_ptr<const runtime::Program> program;
  Communicator& world;
  std::unique_ptr<runtime::Instance> instance;
};

Module Module::parse(std::string_view text, std::string name) {
  return Module(std::make_shared<State>(State{hlo::parse(text, std::move(name))}));
}

Module Module::read(const std::string& path) {
  return Module(
      std::make_shared<State>(State{compiler::parse_file(compiler::find_module_file(path))}));
}

std::string Module::to_string() const { return hlo::to_string(state_->module); }

Program::Program(const Module& module, const CompileOptions& options)
    : state_(std::make_shared<State>(
          State{compiler::compile(module.state_->module.clone(), options)})) {}

int Program::ranks() const { return state_->program.ranks; }
std::vector<ArrayType> Program::parameters() const { return types_of(state_->program.parameters); }
std::vector<ArrayType> Program::results() const { return types_of(state_->program.results); }
std::optional<size_t> Program::parameter_overwritten_by(size_t result) const {
  const auto& parameters = state_->program.parameters;
  const int32_t slot = checked(state_->program.results, result, "result").slot;
  const auto found = std::ranges::find(parameters, slot, &runtime::Argument::slot);
  return found == parameters.end() ? std::nullopt : std::optional(found - parameters.begin());
}
int64_t Program::bytes_per_rank() const { return state_->program.arena_bytes; }

LoadedProgram::LoadedProgram(const Program& program, Communicator& world,
                             const std::vector<Group>& groups)
    : state_(std::make_unique<State>(
          with_groups({program.state_, &program.state_->program}, groups), world)) {}
LoadedProgram::LoadedProgram(const Program& program, const std::vector<Group>& groups)
    : LoadedProgram(program, default_world(), groups) {}

LoadedProgram::LoadedProgram(LoadedProgram&&) noexcept = default;
LoadedProgram& LoadedProgram::operator=(LoadedProgram&&) noexcept = default;
LoadedProgram::~LoadedProgram() = default;

void* LoadedProgram::parameter(size_t i) const {
  return state_->with_own_buffers().buffer(checked(state_->program->parameters, i, "parameter"));
}
const void* LoadedProgram::result(size_t i) const {
  return state_->with_own_buffers().buffer(checked(state_->program->results, i, "result"));
}

void LoadedProgram::resize_parameter(size_t i, const Dims& sizes) {
  state_->instance->resize(checked(state_->program->parameters, i, "parameter"), sizes);
}
Dims LoadedProgram::result_sizes(size_t i) const {
  return state_->instance->sizes(checked(state_->program->results, i, "result"));
}

void LoadedProgram::run() {
  comm::failing_together(state_->world,
                         [&instance = state_->with_own_buffers()] { instance.run(); });
}

void LoadedProgram::run(std::span<const void* const> parameters, std::span<void* const> results) {
  const runtime::Program& program = *state_->program;
  if (parameters.size() != program.parameters.size() || results.size() != program.results.size()) {
    bad_input("the program has {} parameters and {} results, not {} and {}",
              program.parameters.size(), program.results.size(), parameters.size(), results.size());
  }
  comm::failing_together(state_->world,
                         [&] { state_->instance->run_on(program, parameters, results); });
}

Communicator& default_world() {
  static Communicator world = Communicator::join();
  return world;
}

void load_plugin(const std::string& plugin) { runtime::load_plugin(plugin); }

void register_handler(const std::string& target, std::string_view stage, void* handler) {
  runtime::register_handler(target, stage, handler);
}

}  // namespace shoal
