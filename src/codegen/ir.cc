#include "codegen/ir.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <numeric>

#include "base/fail.h"

namespace shoal::codegen {
namespace {

using Builder = llvm::IRBuilder<llvm::ConstantFolder, llvm::IRBuilderCallbackInserter>;
using BinaryOp = llvm::Instruction::BinaryOps;
using Predicate = llvm::CmpInst::Predicate;

thread_local Function* current_function = nullptr;

}  // namespace

struct Function::State {
  /// A loop body. Its last block stays open until the loops within it are closed, so that what they
  /// hoist can still go before them.
  struct Scope {
    llvm::BasicBlock* tail;
    double trips;
    int id;
  };

  State(llvm::Module& module, const Machine& target)
      : machine(target),
        builder(
            module.getContext(), llvm::ConstantFolder(),
            llvm::IRBuilderCallbackInserter([this](llvm::Instruction* added) { count(*added); })) {}

  void count(const llvm::Instruction& added) {
    const auto bits = static_cast<double>(added.getType()->getPrimitiveSizeInBits());
    cost += scopes.back().trips * std::max(1.0, bits / (8.0 * machine.vector_bytes));
  }

  llvm::BasicBlock* new_block() {
    return llvm::BasicBlock::Create(builder.getContext(), "", function);
  }

  void continue_in(llvm::BasicBlock* block) {
    scopes.back().tail = block;
    builder.SetInsertPoint(block);
  }

  Machine machine;
  Builder builder;
  llvm::Function* function = nullptr;
  std::vector<Scope> scopes;
  Vals buffers;
  int scopes_made = 0;
  double cost = 0;
  bool finished = false;
  Function* outer = nullptr;
};

namespace {

Function::State& state() { return current_function->state(); }
Builder& builder() { return state().builder; }

llvm::Type* llvm_type(Type type) {
  Builder& b = builder();
  llvm::Type* scalar = b.getPtrTy();
  if (type.kind == Type::kFloat) {
    scalar = type.bits == 16 ? b.getHalfTy() : type.bits == 32 ? b.getFloatTy() : b.getDoubleTy();
  } else if (type.kind != Type::kPointer) {
    scalar = b.getIntNTy(type.bits);
  }
  return type.lanes == 1 ? scalar : llvm::FixedVectorType::get(scalar, type.lanes);
}

/// Values of one type and one number of lanes.
Vals unify(const std::vector<Operand>& operands, int lanes = 1) {
  Val model;
  for (const Operand& operand : operands) {
    if (!model) model = operand.val;
    if (operand.val) lanes = std::max(lanes, operand.val.type.lanes);
  }
  SHOAL_CHECK(model);
  Vals values;
  for (const Operand& operand : operands) {
    const Val value = operand.val       ? operand.val
                      : operand.is_real ? model.like(operand.real)
                                        : model.like(operand.integer);
    values.push_back(splat(value, lanes));
    SHOAL_CHECK(values.back().value->getType() == values.front().value->getType());
  }
  return values;
}

template <typename Choice>
Choice by_kind(Type type, Choice if_signed, Choice if_unsigned, Choice if_float) {
  return type.kind == Type::kFloat    ? if_float
         : type.kind == Type::kSigned ? if_signed
                                      : if_unsigned;
}

Val binary(Operand a, Operand b, BinaryOp if_signed, BinaryOp if_unsigned, BinaryOp if_float) {
  const Vals v = unify({a, b});
  const BinaryOp op = by_kind(v[0].type, if_signed, if_unsigned, if_float);
  if (v[1].value == llvm::ConstantExpr::getBinOpIdentity(op, v[0].value->getType(), true))
    return v[0];
  if (v[0].value == llvm::ConstantExpr::getBinOpIdentity(op, v[0].value->getType()))
    return {v[1].value, v[0].type};
  if (llvm::Instruction::isIntDivRem(op)) state().cost += 4 * state().scopes.back().trips;
  return {builder().CreateBinOp(op, v[0].value, v[1].value), v[0].type};
}

Val binary(Operand a, Operand b, BinaryOp op) { return binary(a, b, op, op, op); }

Val compare(Operand a, Operand b, Predicate if_signed, Predicate if_unsigned, Predicate if_float) {
  const Vals v = unify({a, b});
  const Predicate predicate = by_kind(v[0].type, if_signed, if_unsigned, if_float);
  return {builder().CreateCmp(predicate, v[0].value, v[1].value),
          kBool.with_lanes(v[0].type.lanes)};
}

std::vector<llvm::Value*> values_of(const Vals& operands) {
  std::vector<llvm::Value*> values;
  for (const Val operand : operands) values.push_back(operand.value);
  return values;
}

llvm::Value* address(Type type, Val base, Val offset) {
  if (offset.type.lanes > 1) state().cost += 2 * offset.type.lanes * state().scopes.back().trips;
  return builder().CreateGEP(llvm_type(type.with_lanes(1)), base.value, offset.value);
}

llvm::Align alignment(Type type, int64_t multiple = 1) {
  const int64_t bytes = type.bits / 8;
  return llvm::Align(
      state().machine.is_gpu ? std::gcd(bytes * multiple, state().machine.vector_bytes) : bytes);
}

Val special_register(llvm::Intrinsic::ID id) {
  return cast({builder().CreateIntrinsic(id, {}, {}), kI32.with_kind(Type::kUnsigned)}, kI64);
}

}  // namespace

Val constant(Type type, int64_t value) {
  if (type.kind == Type::kFloat) return constant(type, static_cast<double>(value));
  return {llvm::ConstantInt::get(llvm_type(type), llvm::APInt(64, value).sextOrTrunc(type.bits)),
          type};
}

Val constant(Type type, double value) {
  if (type.kind != Type::kFloat) return constant(type, static_cast<int64_t>(value));
  return {llvm::ConstantFP::get(llvm_type(type), value), type};
}

Val ramp(Type type, int64_t step) {
  std::vector<llvm::Constant*> lanes(type.lanes);
  for (int i = 0; i < type.lanes; ++i)
    lanes[i] = llvm::cast<llvm::Constant>(constant(type.with_lanes(1), i * step).value);
  return {type.lanes == 1 ? lanes[0] : llvm::ConstantVector::get(lanes), type};
}

using enum llvm::Instruction::BinaryOps;
using enum llvm::CmpInst::Predicate;

Val operator+(Operand a, Operand b) { return binary(a, b, Add, Add, FAdd); }
Val operator-(Operand a, Operand b) { return binary(a, b, Sub, Sub, FSub); }
Val operator*(Operand a, Operand b) { return binary(a, b, Mul, Mul, FMul); }
Val operator/(Operand a, Operand b) { return binary(a, b, SDiv, UDiv, FDiv); }
Val operator%(Operand a, Operand b) { return binary(a, b, SRem, URem, FRem); }
Val operator&(Operand a, Operand b) { return binary(a, b, And); }
Val operator|(Operand a, Operand b) { return binary(a, b, Or); }
Val operator^(Operand a, Operand b) { return binary(a, b, Xor); }
Val operator<<(Operand a, Operand b) { return binary(a, b, Shl); }
Val operator>>(Operand a, Operand b) { return binary(a, b, AShr, LShr, LShr); }
Val operator<(Operand a, Operand b) { return compare(a, b, ICMP_SLT, ICMP_ULT, FCMP_OLT); }
Val operator<=(Operand a, Operand b) { return compare(a, b, ICMP_SLE, ICMP_ULE, FCMP_OLE); }
Val operator>(Operand a, Operand b) { return compare(a, b, ICMP_SGT, ICMP_UGT, FCMP_OGT); }
Val operator>=(Operand a, Operand b) { return compare(a, b, ICMP_SGE, ICMP_UGE, FCMP_OGE); }
Val equal(Operand a, Operand b) { return compare(a, b, ICMP_EQ, ICMP_EQ, FCMP_OEQ); }
Val differs(Operand a, Operand b) { return compare(a, b, ICMP_NE, ICMP_NE, FCMP_UNE); }
Val operator~(Val a) { return a ^ -1; }

Val operator-(Val a) {
  return a.type.kind == Type::kFloat ? Val{builder().CreateFNeg(a.value), a.type} : 0 - a;
}

Val select(Val condition, Operand a, Operand b) {
  const Vals v = unify({a, b}, condition.type.lanes);
  if (auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition.value))
    return v[known->isOne() ? 0 : 1];
  return {builder().CreateSelect(splat(condition, v[0].type.lanes).value, v[0].value, v[1].value),
          v[0].type};
}

Val min(Operand a, Operand b) { return select(a < b, a, b); }
Val max(Operand a, Operand b) { return select(a > b, a, b); }

Val mul_add(Operand a, Operand b, Operand c) {
  const Vals v = unify({a, b, c});
  return v[0].type.kind == Type::kFloat ? intrinsic("fmuladd", v) : v[0] * v[1] + v[2];
}

Val intrinsic(std::string_view name, Vals operands) {
  operands = unify({operands.begin(), operands.end()});
  const auto id = llvm::Function::lookupIntrinsicID("llvm." + std::string(name));
  return {builder().CreateIntrinsic(id, {llvm_type(operands[0].type)}, values_of(operands)),
          operands[0].type};
}

Val count_leading_zeros(Val a) {
  return {builder().CreateBinaryIntrinsic(llvm::Intrinsic::ctlz, a.value, builder().getFalse()),
          a.type};
}

Val any_lane(Val condition) {
  return condition.type.lanes == 1 ? condition
                                   : Val{builder().CreateOrReduce(condition.value), kBool};
}

bool is_constant(Val a) { return llvm::isa<llvm::Constant>(a.value); }

Val call(const std::string& symbol, const Vals& operands) {
  llvm::Type* type = llvm_type(operands[0].type);
  const auto callee = state().function->getParent()->getOrInsertFunction(
      symbol, llvm::FunctionType::get(type, std::vector(operands.size(), type), false));
  llvm::CallInst* result = builder().CreateCall(callee, values_of(operands));
  result->setDoesNotAccessMemory();
  result->setDoesNotThrow();
  state().cost += 30 * state().scopes.back().trips;
  return {result, operands[0].type};
}

Val cast(Val a, Type type) {
  type.lanes = a.type.lanes;
  llvm::Type* to = llvm_type(type);
  const auto op = llvm::CastInst::getCastOpcode(a.value, a.type.kind == Type::kSigned, to,
                                                type.kind == Type::kSigned);
  return {builder().CreateCast(op, a.value, to), type};
}

Val reinterpret(Val a, Type::Kind kind) {
  return {builder().CreateBitCast(a.value, llvm_type(a.type.with_kind(kind))),
          a.type.with_kind(kind)};
}

Val splat(Val a, int lanes) {
  if (a.type.lanes == lanes) return a;
  SHOAL_CHECK(a.type.lanes == 1);
  return {builder().CreateVectorSplat(lanes, a.value), a.type.with_lanes(lanes)};
}

Val pick_lanes(Val a, Val b, const std::vector<int>& lanes) {
  const Type type = a.type.with_lanes(static_cast<int>(lanes.size()));
  if (a.type.lanes == 1) {
    llvm::Value* built = splat(a, type.lanes).value;
    for (int i = 0; i < type.lanes; ++i) {
      if (lanes[i] == 1)
        built = type.lanes == 1 ? b.value : builder().CreateInsertElement(built, b.value, i);
    }
    return {built, type};
  }
  if (type.lanes == 1) return lane_of(lanes[0] < a.type.lanes ? a : b, lanes[0] % a.type.lanes);
  return {builder().CreateShuffleVector(a.value, b.value, lanes), type};
}

Val pick_lanes(Val a, const std::vector<int>& lanes) {
  return pick_lanes(a, {llvm::PoisonValue::get(a.value->getType()), a.type}, lanes);
}

Val lane_of(Val a, int lane) {
  return a.type.lanes == 1
             ? a
             : Val{builder().CreateExtractElement(a.value, lane), a.type.with_lanes(1)};
}

Val lanes_of(Val a, int first, int count) {
  if (first == 0 && count == a.type.lanes) return a;
  std::vector<int> lanes(count);
  for (int i = 0; i < count; ++i) lanes[i] = std::min(first + i, a.type.lanes - 1);
  return pick_lanes(a, lanes);
}

Val concatenate(Vals parts) {
  while (parts.size() > 1) {
    const Val b = parts.back();
    parts.pop_back();
    const Val a = parts.back();
    const int width = std::max(a.type.lanes, b.type.lanes);
    std::vector<int> lanes(a.type.lanes + b.type.lanes);
    std::iota(lanes.begin(), lanes.end(), 0);
    std::iota(lanes.begin() + a.type.lanes, lanes.end(), width);
    parts.back() = pick_lanes(lanes_of(a, 0, width), lanes_of(b, 0, width), lanes);
  }
  return parts[0];
}

Val load(Type type, Val base, Val offset, Val mask, int64_t multiple) {
  if (mask && type.lanes == 1) return load(type, base, select(mask, offset, 0));
  Builder& b = builder();
  llvm::Type* result = llvm_type(type);
  llvm::Value* pointer = address(type, base, offset);
  llvm::Value* zeros = llvm::Constant::getNullValue(result);
  if (offset.type.lanes > 1)
    return {b.CreateMaskedGather(result, pointer, alignment(type), mask.value, zeros), type};
  if (mask) return {b.CreateMaskedLoad(result, pointer, alignment(type), mask.value, zeros), type};
  return {b.CreateAlignedLoad(result, pointer, alignment(type, multiple)), type};
}

void store(Val value, Val base, Val offset, int64_t multiple) {
  llvm::Value* pointer = address(value.type, base, offset);
  if (offset.type.lanes > 1) {
    builder().CreateMaskedScatter(value.value, pointer, alignment(value.type));
  } else {
    builder().CreateAlignedStore(value.value, pointer, alignment(value.type, multiple));
  }
}

Val bytes_past(Val base, int64_t bytes) {
  return {address({Type::kUnsigned, 8}, base, constant(kI64, bytes)), base.type};
}

void copy_bytes(Val from, Val to, int64_t bytes) {
  builder().CreateMemMove(to.value, {}, from.value, {}, bytes);
}

void call_kernel(const std::string& name, Val buffers) {
  Builder& b = builder();
  b.CreateCall(state().function->getParent()->getFunction(name),
               {buffers.value, b.getInt64(0), b.getInt64(1)});
}

void vacate_registers() {
  Builder& b = builder();
  auto* nothing = llvm::cast<llvm::Function>(
      state().function->getParent()->getOrInsertFunction("nothing", b.getVoidTy()).getCallee());
  if (nothing->empty()) {
    nothing->setLinkage(llvm::GlobalValue::InternalLinkage);
    llvm::ReturnInst::Create(b.getContext(), llvm::BasicBlock::Create(b.getContext(), "", nothing));
  }
  b.CreateCall(nothing);
}

void update_atomically(std::string_view op, Val value, Val base, Val offset) {
  using Atomic = llvm::AtomicRMWInst;
  auto known = Atomic::FIRST_BINOP;
  while (std::string_view(Atomic::getOperationName(known)) != op) {
    SHOAL_CHECK(known != Atomic::LAST_BINOP);
    known = static_cast<Atomic::BinOp>(known + 1);
  }
  builder().CreateAtomicRMW(known, address(value.type, base, offset), value.value,
                            alignment(value.type), llvm::AtomicOrdering::Monotonic);
}

Val thread_index() { return special_register(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x); }
Val block_index() { return special_register(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x); }
void wait_for_block() { builder().CreateIntrinsic(llvm::Intrinsic::nvvm_barrier0, {}, {}); }

Val from_other_thread(Val value, int mask) {
  Builder& b = builder();
  const Val bits = reinterpret(value, Type::kUnsigned);
  Val all = bits.like(0);
  for (int first = 0; first < value.type.bits; first += 32) {
    const Val word{b.CreateIntrinsic(llvm::Intrinsic::nvvm_shfl_sync_bfly_i32, {},
                                     {b.getInt32(~0U), cast(bits >> first, kI32).value,
                                      b.getInt32(mask), b.getInt32(kWarpThreads - 1)}),
                   kI32.with_kind(Type::kUnsigned)};
    all = all | (cast(word, bits.type) << first);
  }
  return reinterpret(all, value.type.kind);
}

void prefetch(Val base, Val offset_bytes) {
  Builder& b = builder();
  b.CreateIntrinsic(llvm::Intrinsic::prefetch, {b.getPtrTy()},
                    {address({Type::kUnsigned, 8}, base, offset_bytes), b.getInt32(0),
                     b.getInt32(2), b.getInt32(1)});
}

Function::Function(llvm::Module& module, const std::string& name, const Machine& machine,
                   int64_t buffer_count)
    : state_(std::make_unique<State>(module, machine)) {
  state_->outer = std::exchange(current_function, this);
  Builder& b = state_->builder;
  std::vector<llvm::Type*> parameters{b.getPtrTy(), b.getInt64Ty(), b.getInt64Ty()};
  if (machine.is_gpu) parameters.assign(buffer_count, b.getPtrTy());
  auto* type = llvm::FunctionType::get(b.getVoidTy(), parameters, false);
  state_->function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  state_->function->setDoesNotThrow();
  if (machine.is_gpu) state_->function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  state_->function->addFnAttr("prefer-vector-width", std::to_string(8 * machine.vector_bytes));
  state_->scopes.push_back({nullptr, 1, state_->scopes_made++});
  state_->continue_in(state_->new_block());
}

Function::~Function() {
  if (!state_->finished) state_->function->eraseFromParent();
  current_function = state_->outer;
}

Function& Function::current() { return *current_function; }

void Function::finish() {
  state_->builder.CreateRetVoid();
  state_->finished = true;
}

const Machine& Function::machine() const { return state_->machine; }
Val Function::first() const { return {state_->function->getArg(1), kI64}; }
Val Function::second() const { return {state_->function->getArg(2), kI64}; }
int Function::level() const { return static_cast<int>(state_->scopes.size()) - 1; }
double Function::trips() const { return state_->scopes.back().trips; }
double Function::cost() const { return state_->cost; }
int Function::scope_id(int level) const { return state_->scopes[level].id; }

Val Function::buffer(int64_t index) {
  constexpr Type kPointer{Type::kPointer, 64};
  if (state_->machine.is_gpu) return {state_->function->getArg(index), kPointer};
  Vals& buffers = state_->buffers;
  if (index >= std::ssize(buffers)) buffers.resize(index + 1);
  if (!buffers[index]) {
    at_level(0, [&] {
      buffers[index] =
          load(kPointer, {state_->function->getArg(0), kPointer}, constant(kI64, index));
    });
  }
  return buffers[index];
}

Val Function::scratch(int64_t bytes) {
  llvm::Type* type = llvm::ArrayType::get(state_->builder.getInt8Ty(), bytes);
  if (state_->machine.is_gpu) {
    constexpr unsigned kSharedSpace = 3;
    auto* shared =
        new llvm::GlobalVariable(*state_->function->getParent(), type, false,
                                 llvm::GlobalValue::InternalLinkage, llvm::UndefValue::get(type),
                                 "tile", nullptr, llvm::GlobalValue::NotThreadLocal, kSharedSpace);
    shared->setAlignment(llvm::Align(state_->machine.vector_bytes));
    return {shared, {Type::kPointer, 64}};
  }
  llvm::BasicBlock& entry = state_->function->getEntryBlock();
  llvm::IRBuilder<> front(&entry, entry.begin());
  llvm::AllocaInst* memory = front.CreateAlloca(type);
  memory->setAlignment(llvm::Align(64));
  return {memory, {Type::kPointer, 64}};
}

Vals Function::loop(Val begin, Val end, double trips, Vals carried,
                    const std::function<Vals(Val, const Vals&)>& body) {
  State& s = *state_;
  Builder& b = s.builder;
  const Val enters = begin < end;
  llvm::BasicBlock* header = s.new_block();
  s.scopes.push_back({nullptr, this->trips() * trips, s.scopes_made++});
  s.continue_in(header);
  const auto phis_like = [&](Vals values) {
    for (Val& value : values) value.value = b.CreatePHI(value.value->getType(), 2);
    return values;
  };
  carried.push_back(begin);
  const Vals inside = phis_like(carried);
  Vals next = body(inside.back(), {inside.begin(), inside.end() - 1});
  for (size_t i = 0; i < next.size(); ++i) next[i] = splat(next[i], carried[i].type.lanes);
  next.push_back({b.CreateNSWAdd(inside.back().value, b.getInt64(1)), kI64});
  llvm::BasicBlock* latch = s.scopes.back().tail;
  llvm::BasicBlock* exit = s.new_block();
  b.CreateCondBr(differs(next.back(), end).value, header, exit);

  s.scopes.pop_back();
  llvm::BasicBlock* before = s.scopes.back().tail;
  const auto connect = [&](const Vals& phis) {
    for (size_t i = 0; i < phis.size(); ++i) {
      llvm::cast<llvm::PHINode>(phis[i].value)->addIncoming(carried[i].value, before);
      llvm::cast<llvm::PHINode>(phis[i].value)->addIncoming(next[i].value, latch);
    }
  };
  connect(inside);
  b.SetInsertPoint(before);
  const bool always_enters = enters.value == b.getTrue();
  always_enters ? b.CreateBr(header) : b.CreateCondBr(enters.value, header, exit);
  s.continue_in(exit);
  next.pop_back();
  if (always_enters) return next;
  Vals after = phis_like(next);
  connect(after);
  return after;
}

Vals Function::loop_while(Vals carried, const std::function<Vals(const Vals&)>& condition,
                          const std::function<Vals(const Vals&)>& body) {
  State& s = *state_;
  Builder& b = s.builder;
  llvm::BasicBlock* before = s.scopes.back().tail;
  llvm::BasicBlock* header = s.new_block();
  llvm::BasicBlock* step = s.new_block();
  llvm::BasicBlock* exit = s.new_block();
  b.CreateBr(header);
  s.continue_in(header);
  for (Val& value : carried) {
    llvm::PHINode* phi = b.CreatePHI(value.value->getType(), 2);
    phi->addIncoming(std::exchange(value.value, phi), before);
  }
  b.CreateCondBr(condition(carried)[0].value, step, exit);
  s.continue_in(step);
  const Vals next = body(carried);
  for (size_t i = 0; i < next.size(); ++i)
    llvm::cast<llvm::PHINode>(carried[i].value)->addIncoming(next[i].value, s.scopes.back().tail);
  b.CreateBr(header);
  s.continue_in(exit);
  return carried;
}

void Function::when(Val condition, const std::function<void()>& body) {
  State& s = *state_;
  llvm::BasicBlock* then = s.new_block();
  s.scopes.push_back({nullptr, trips(), s.scopes_made++});
  s.continue_in(then);
  body();
  llvm::BasicBlock* exit = s.new_block();
  s.builder.CreateBr(exit);
  s.scopes.pop_back();
  s.builder.SetInsertPoint(s.scopes.back().tail);
  s.builder.CreateCondBr(condition.value, then, exit);
  s.continue_in(exit);
}

Vals Function::rarely(Val condition, const std::function<Vals()>& instead, Vals usual) {
  State& s = *state_;
  llvm::BasicBlock* before = s.scopes.back().tail;
  llvm::BasicBlock* rare = s.new_block();
  llvm::BasicBlock* exit = s.new_block();
  s.builder.CreateCondBr(condition.value, rare, exit,
                         llvm::MDBuilder(exit->getContext()).createUnlikelyBranchWeights());
  s.continue_in(rare);
  const double cost = s.cost;
  const Vals others = instead();
  s.cost = cost;
  s.builder.CreateBr(exit);
  s.continue_in(exit);
  for (size_t i = 0; i < usual.size(); ++i) {
    llvm::PHINode* phi = s.builder.CreatePHI(usual[i].value->getType(), 2);
    phi->addIncoming(std::exchange(usual[i].value, phi), before);
    phi->addIncoming(others[i].value, rare);
  }
  return usual;
}

void Function::at_level(int level, const std::function<void()>& body) {
  State& s = *state_;
  const std::vector<State::Scope> inner(s.scopes.begin() + level + 1, s.scopes.end());
  s.scopes.resize(level + 1);
  s.builder.SetInsertPoint(s.scopes.back().tail);
  body();
  s.scopes.insert(s.scopes.end(), inner.begin(), inner.end());
  s.builder.SetInsertPoint(s.scopes.back().tail);
}

}  // namespace shoal::codegen
