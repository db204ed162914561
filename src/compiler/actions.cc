#include "compiler/actions.h"

#include "codegen/cuda/kernel.h"
#include "compiler/cuda_library_calls.h"
#include "compiler/library_calls.h"
#include "hlo/analysis.h"
#include "hlo/builder.h"
#include "hlo/graph_operators.h"
#include "hlo/library_targets.h"

namespace shoal::compiler {
namespace {

using namespace hlo;
using enum Opcode;

std::vector<ArrayType> array_types(const Shapes& shapes) { return {shapes.begin(), shapes.end()}; }

/// What a fusion spends its time on, for people.
std::string_view main_op(const Computation& fusion) {
  const Instruction* main = fusion.results()[0];
  for (const Instruction* op : fusion.instructions) {
    if (op->is(OpClass::kReducing) && !main->is(kDot)) main = op;
  }
  return op_info(main->opcode).name;
}

/// An array of NaNs that waits for a select to pick it is no fault yet.
bool computes_values(const Instruction& op) {
  return !op.is(kRecv) && !(op.is(kAllReduce) && op.has(attr::kRoot)) &&
         !(op.is(kFusion) && uniform_constant(*op.called[0]->root) != nullptr);
}

Reduction reduction_of(Opcode op) {
  static const std::map<Opcode, Reduction> reductions = {
      {kAdd, Reduction::kSum},     {kMultiply, Reduction::kProduct}, {kMinimum, Reduction::kMin},
      {kMaximum, Reduction::kMax}, {kAnd, Reduction::kAnd},          {kOr, Reduction::kOr},
      {kXor, Reduction::kXor}};
  return reductions.at(op);
}

/// One of the calls of passes/exchange.h.
runtime::Action sized_message(const Instruction& op, Operation operation) {
  const Groups& groups = op.get(attr::kReplicaGroups);
  const std::string& name = op.get(attr::kGroup);
  if (operation >= Operation::kSend) {
    const bool sends = operation == Operation::kSend;
    ArrayType array = sends ? op.operand_shape(0) : op.shape.elements[0];
    array.bounded = op.get(attr::kIndex);
    return runtime::ShapedTransfer{
        sends, groups, name, array, op.get(attr::kTag), op.has(attr::kKind)};
  }
  runtime::Exchange exchange{operation, groups, name, op.operand_shape(0), op.shape.elements[0]};
  for (int i = 0; i < 4; ++i) exchange.list_lengths[i] = op.operand_shape(2 + i).count();
  if (!op.called.empty()) exchange.reduction = reduction_of(*simple_reducer(*op.called[0]));
  exchange.root = static_cast<int>(op.get(attr::kRoot));
  return exchange;
}

int64_t message_bytes(const Instruction& op) {
  if (op.is(kSendDone) || op.is(kRecvDone)) return 0;
  if (op.is(kRecv)) return op.shape.elements[1].bytes();
  int64_t bytes = 0;
  for (const Instruction* operand : op.operands) bytes += operand->shape.bytes();
  return op.is(kSend) ? bytes : std::max(bytes, op.shape.bytes());
}

}  // namespace

Actions::Actions(Module& module, Kernels& kernels, const Choices& choices)
    : module_(module),
      kernels_(kernels),
      choices_(choices),
      on_gpu_(module.device == Device::kCuda) {
  // Only the host follows a transfer from one computation into another. Transfers match in order,
  // so if one goes that way, all must.
  for (const Computation* computation : module.computations()) {
    for (const Instruction* op : computation->instructions) {
      transfers_need_host_ |=
          on_gpu_ && ((op->get(attr::kKind) == kind::kStaged && !op->is(kCustomCall)) ||
                      op->has(attr::kValidExecutions));
    }
  }
}

runtime::Thunk thunk_named(std::string_view verb, const Instruction& op) {
  return {fmt::format("{} %{}", verb, op.name), to_string(op.source),
          std::string(op.source.user_code)};
}

runtime::Thunk copy_thunk(const Instruction& op, int64_t bytes) {
  runtime::Thunk thunk = thunk_named("copy", op);
  thunk.detail = fmt::format("{} bytes", bytes);
  thunk.action = runtime::Copy{bytes};
  return thunk;
}

runtime::Collective Actions::collective(const Instruction& op) {
  static const std::map<Opcode, Operation> operations = {
      {kAllGather, Operation::kAllGather},       {kAllReduce, Operation::kAllReduce},
      {kAllToAll, Operation::kAllToAll},         {kCollectiveBroadcast, Operation::kBroadcast},
      {kCollectivePermute, Operation::kPermute}, {kReduceScatter, Operation::kReduceScatter}};

  runtime::Collective spec{
      operations.at(op.opcode),
      op.get(op.is(kCollectivePermute) ? attr::kSourceTargetPairs : attr::kReplicaGroups)};
  for (const Instruction* operand : op.operands) spec.operands.push_back(operand->shape);
  spec.results = array_types(op.shape.leaves());
  spec.group_name = op.get(attr::kGroup);
  spec.root = static_cast<int>(op.get(attr::kRoot));
  if (op.is(kAllReduce) && op.has(attr::kRoot)) spec.operation = Operation::kReduce;
  if (!op.is(kAllReduce) && !op.is(kReduceScatter)) return spec;

  const Computation& reducer = *op.called[0];
  if (const std::optional<Opcode> simple = simple_reducer(reducer)) {
    spec.reduction = reduction_of(*simple);
    if (std::ranges::all_of(spec.operands,
                            [&](auto& array) { return can_reduce(array.type, spec.reduction); }))
      return spec;
  }
  const Shape any_length = reducer.root->shape.with_dims({int64_t{1} << 48});
  for (const ArrayType& array : spec.operands) {
    if (array.type != any_length.type)
      refuse(op, "%{} takes {}, not {}", reducer.name, name_of(any_length.type),
             name_of(array.type));
  }
  Computation* mapped = module_.make_computation(reducer.name);
  Builder b(module_, *mapped);
  mapped->root = b.map(reducer, {b.parameter(any_length), b.parameter(any_length)})[0];
  spec.reduction = Reduction::kCustom;
  spec.reducer = kernels_.host.add({mapped, 1, true});
  return spec;
}

runtime::Action Actions::communication(const Instruction& op) {
  if (op.is(kRaggedAllToAll)) {
    return runtime::RaggedAllToAll{op.get(attr::kReplicaGroups), op.operand_shape(0), op.shape,
                                   op.operand_shape(2).count()};
  }
  if (op.is(kSendDone) || op.is(kRecvDone))
    return runtime::EndTransfer{op.is(kSendDone), op.shape.bytes()};
  if (!op.is(kSend) && !op.is(kRecv)) return collective(op);
  return runtime::StartTransfer{op.is(kSend),
                                op.is(kSend) ? op.operand_shape(0) : op.shape.elements[1],
                                op.get(attr::kSourceTargetPairs), op.get(attr::kValidExecutions),
                                op.get(attr::kKind) == kind::kStaged || transfers_need_host_};
}

runtime::Action Actions::kernel_call(const Computation& fusion, std::string& detail) {
  runtime::KernelCall call{};
  if (on_gpu_) {
    const codegen::cuda::Grid grid = codegen::cuda::grid_of(fusion);
    call = {kernels_.device.add({&fusion}), grid.threads, grid.blocks};
  } else {
    call.threads = codegen::cpu::useful_threads(fusion, choices_.threads);
    call.kernel = kernels_.host.add({&fusion, call.threads});
  }
  detail += fmt::format(" kernel{}", call.kernel);
  if (call.threads > 1) detail += fmt::format(" on {} threads", call.threads * call.blocks);
  return call;
}

runtime::Action Actions::library_call(const Instruction& op) {
  if (on_gpu_ && op.get(attr::kCustomCallTarget) == target::kGemm)
    return runtime::DeviceGemm{gemm_spec(op)};
#if SHOAL_WITH_CUDA
  if (auto call =
          on_gpu_ ? lower_cuda_library_call(op, choices_.uses_cuda_libraries) : std::nullopt)
    return *std::move(call);
#endif
  return lower_library_call(
      op, [&](const Computation& scalar) { return kernels_.host.add({&scalar}); });
}

bool Actions::needs_host(const runtime::Action& action) const {
  return std::visit(
      runtime::Overloaded{
          [](const runtime::Loader&) { return true; },
          [](const runtime::ShapedTransfer&) { return true; },
          [](const runtime::Collective& call) { return call.reduction == Reduction::kCustom; },
          [&](const runtime::StartTransfer&) { return transfers_need_host_; },
          [&](const runtime::EndTransfer&) { return transfers_need_host_; },
          [](const auto&) { return false; }},
      action);
}

runtime::Thunk Actions::thunk_for(const Instruction& op, bool overlaps) {
  runtime::Thunk thunk =
      thunk_named(op.is(kFusion) ? main_op(*op.called[0]) : op_info(op.opcode).name, op);
  if (computes_values(op) && !overlaps) thunk.results = array_types(op.shape.leaves());
  thunk.detail = to_string(op.shape);
  if (op.is(kCustomCall)) thunk.detail += " " + op.get(attr::kCustomCallTarget);
  if (op.is(kFusion)) {
    thunk.action = kernel_call(*op.called[0], thunk.detail);
  } else if (op.is(kReplicaId) || op.is(kPartitionId)) {
    thunk.action = runtime::RankId{op.is(kReplicaId), module_.partitions};
  } else if (op.is(OpClass::kCollective)) {
    thunk.action = communication(op);
    thunk.message_bytes = message_bytes(op);
  } else if (const GraphOperator* kind = graph_operator_named(op.get(attr::kCustomCallTarget))) {
    thunk.name = fmt::format("{} %{}", name_of(kind->operation), op.name);
    thunk.detail =
        "up to " + to_string(kind->operation == Operation::kSend ? op.operand_shape(0)
                                                                 : first_array(op.shape));
    thunk.action = sized_message(op, kind->operation);
    thunk.message_bytes = std::max(op.operand_shape(0).bytes(), first_array(op.shape).bytes());
  } else {
    thunk.action = library_call(op);
  }

  if (on_gpu_) {
    thunk.operand_count = op.operands.size();
    for (const Instruction* operand : op.operands)
      thunk.buffer_bytes.push_back(operand->shape.bytes());
    for (const Shape& result : op.shape.leaves()) thunk.buffer_bytes.push_back(result.bytes());
    thunk.runs_on_host = needs_host(thunk.action);
    thunk.is_one_sided = op.get(attr::kOneSided);
    if (thunk.runs_on_host) {
      thunk.detail += " on the host";
    } else if (thunk.message_bytes > 0) {
      thunk.detail += thunk.is_one_sided   ? " one-sided"
                      : choices_.uses_nccl ? " by NCCL"
                                           : " by peer memory";
    }
  }
  if (overlaps && !thunk.runs_on_host) {
    std::get<runtime::Collective>(thunk.action).overlaps = true;
    thunk.detail += " started";
  }
  return thunk;
}

runtime::Thunk Actions::thunk_with_epilogue(const Instruction& reduction,
                                            const Instruction& fusion) {
  runtime::Thunk thunk = thunk_for(reduction);
  const runtime::KernelId kernel = kernels_.host.add({fusion.called[0], 1, true});
  std::get<runtime::Collective>(thunk.action).epilogue = kernel;
  thunk.detail += fmt::format(" then kernel{} on each piece", kernel);
  thunk.results = array_types(fusion.shape.leaves());
  return thunk;
}

bool may_overwrite(const Instruction& op, int64_t result, int64_t operand) {
  const Shape& from = op.operand_shape(operand);
  const Shape& to = op.shape.is_tuple() ? op.shape.elements[result] : op.shape;
  if (from.count() != to.count() || from.bytes() != to.bytes()) return false;
  // Smaller messages are faster from one buffer to another.
  constexpr int64_t kLeastInPlaceBytes = 1 << 20;
  if (op.is(kAllReduce) || op.is(kCollectiveBroadcast))
    return result == operand && from.bytes() >= kLeastInPlaceBytes;
  if (!op.is(kFusion) || op.get(attr::kKind) != kind::kLoop) return false;

  // Safe if each element is read only on the way to the result's element at the same offset.
  const Computation& fusion = *op.called[0];
  std::vector<bool> carries(fusion.instructions.size());
  carries[fusion.parameters[operand]->position] = true;
  for (const Instruction* step : fusion.instructions) {
    if (std::ranges::none_of(step->operands, [&](auto* input) { return carries[input->position]; }))
      continue;
    if (!step->is(OpClass::kElementwise) && !step->is(kReshape) && !step->is(kBitcastConvert) &&
        !step->is(kSetDimensionSize) && !step->is(kTuple))
      return false;
    carries[step->position] = true;
  }
  return true;
}

}  // namespace shoal::compiler
