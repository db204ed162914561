#include "comm/across/hierarchy.h"

#include <cstring>
#include <map>

#include "base/fail.h"
#include "comm/algorithms/blocks.h"

namespace shoal::comm {

Hierarchy::Hierarchy(const Job& job, Board& board, Collective& local, Messenger& messenger,
                     std::span<const int> ranks, int position, uint64_t context)
    : board_(board),
      local_(local),
      messenger_(messenger),
      ranks_(ranks),
      context_(context),
      me_(position),
      size_(static_cast<int>(ranks.size())) {
  std::map<int, int> order;
  for (int member = 0; member < size_; ++member) {
    const int host = order.emplace(job.state(ranks[member]).host, order.size()).first->second;
    hosts_.resize(order.size());
    host_.push_back(host);
    slot_.push_back(static_cast<int>(hosts_[host].size()));
    hosts_[host].push_back(member);
  }
  home_ = host_[me_];
}

void Hierarchy::begin(const Call& call, const Label& signature) {
  call_ = &call;
  signature_ = signature;
  task_ = run(call);
  paused_ = task_.handle();
}

bool Hierarchy::advance() {
  while (!task_.handle().done() && ready()) paused_.resume();
  return task_.handle().done();
}

bool Hierarchy::ready() {
  for (const Message& message : messages_) {
    if (message.misfit) check(message);
  }
  for (; !messages_.empty() && messages_.front().done; ++finished_) messages_.pop_front();
  local_running_ = local_running_ && !local_.advance();
  return !local_running_ && finished_ >= awaited_;
}

void Hierarchy::check(const Message& message) const {
  const Label& theirs = *message.signature;
  if (info(call_->operation).sizes != Sizes::kPrivate || theirs[0] != signature_[0] ||
      theirs[2] != signature_[2] || call_->operation == Operation::kRaggedAllToAll) {
    throw Mismatch{message.key.peer, theirs};
  }
  const size_t sender = std::ranges::find(ranks_, message.key.peer) - ranks_.begin();
  check_block(*call_, message.key.peer, ranks_[me_], theirs[1] - signature_[1], 0,
              call_->recv.counts[sender]);
}

std::vector<int> Hierarchy::laggards() const {
  std::vector<int> ranks;
  for (const Message& message : messages_) {
    if (!message.done && !local_running_ && std::ranges::count(ranks, message.key.peer) == 0) {
      ranks.push_back(message.key.peer);
    }
  }
  return ranks;
}

Hierarchy::Pause Hierarchy::among_neighbours(const Call& call, bool partial) {
  local_call_ = call;
  board_.begin(signature_, call.operation == Operation::kPermute, call.target);
  local_.begin(local_call_, partial);
  local_running_ = true;
  return {*this};
}

/// Both ends post their messages in one order, so these need no tag. Where only those two know the
/// size of a block, `whole_bytes` makes it part of what they must agree on.
Message& Hierarchy::post(int member, const std::byte* data, size_t bytes, size_t whole_bytes) {
  return messages_.emplace_back(
      Message{.key = {~context_, 1, ranks_[member]},
              .data = const_cast<std::byte*>(data),
              .bytes = bytes,
              .type = ElementType::kU8,
              .signature = Label{signature_[0], signature_[1] + whole_bytes, signature_[2]}});
}

void Hierarchy::send(int member, const std::byte* data, size_t bytes, size_t whole_bytes) {
  messenger_.send(post(member, data, bytes, whole_bytes));
}

void Hierarchy::recv(int member, std::byte* data, size_t bytes, size_t whole_bytes) {
  messenger_.recv(post(member, data, bytes, whole_bytes));
}

Hierarchy::Pause Hierarchy::messages_before(uint64_t count) {
  awaited_ = count;
  return {*this};
}

Hierarchy::Extents Hierarchy::equal_blocks(size_t bytes) const {
  Extents blocks(size_);
  for (int member = 0; member < size_; ++member) blocks[member] = {member * bytes, bytes};
  return blocks;
}

Hierarchy::Extents Hierarchy::shares_of(size_t bytes, int skipped_host) const {
  const size_t owners = size_ - (skipped_host >= 0 ? hosts_[skipped_host].size() : 0);
  const size_t share = round_up(ceil_div(bytes, owners), kWireShareBytes);
  // The first members of all hosts come first, so that a few shares still use every host.
  Extents shares(size_);
  for (size_t slot = 0, at = 0; at < bytes; ++slot) {
    for (int host = 0; host < host_count(); ++host) {
      if (host == skipped_host || slot >= hosts_[host].size()) continue;
      shares[hosts_[host][slot]] = Extent{0, bytes}.piece(at, share);
      at += share;
    }
  }
  return shares;
}

Task Hierarchy::run(const Call& call) {
  const OperationInfo& kind = info(call.operation);
  size_t produced = call.count;
  if (kind.sizes == Sizes::kNone) {
    co_await agree();
  } else if (kind.sizes != Sizes::kEqual) {
    co_await run_variable();
    if (kind.reduces) produced = call.send.counts[me_] * call.row;
  } else if (call.tensors.empty()) {
    co_await run_equal(sole_tensor(call));
  }
  for (std::span rest = call.tensors; !rest.empty() && kind.sizes == Sizes::kEqual;) {
    const size_t blocks = kind.split || kind.concat ? size_ : 1;
    size_t count = 0;
    for (size_t total = 0; count < rest.size(); ++count) {
      total += bytes_of(rest[count]) * blocks;
      if (total > kWirePackBytes || (kind.reduces && rest[count].type != rest[0].type)) break;
    }
    Task part = count > 1 ? run_packed(rest.first(count)) : run_equal(rest[0]);
    co_await part;
    rest = rest.subspan(std::max<size_t>(count, 1));
  }
  if (call.hook.ready != nullptr && produced > 0) call.hook.ready(call.hook.context, 0, produced);
}

/// Several tensors travel as one, block by block.
Task Hierarchy::run_packed(std::span<const Tensor> tensors) {
  const OperationInfo& kind = info(call_->operation);
  size_t block = 0;
  for (const Tensor& tensor : tensors) block += bytes_of(tensor);
  const size_t inputs = kind.split ? size_ : 1;
  const size_t outputs = kind.concat ? size_ : 1;
  std::byte* input = room_in(packed_, block * (inputs + outputs));
  std::byte* output = input + block * inputs;

  std::byte* at = input;
  for (size_t i = 0; i < inputs && uses_input(*call_, me_); ++i) {
    for (const Tensor& tensor : tensors) {
      at = std::copy_n(input_of(tensor) + i * bytes_of(tensor), bytes_of(tensor), at);
    }
  }
  const ElementType type = kind.reduces ? tensors[0].type : ElementType::kU8;
  co_await run_equal({input, output, block / bytes_of(type), type});
  for (size_t i = 0; i < outputs && uses_output(*call_, me_); ++i) {
    for (const Tensor& tensor : tensors) {
      std::copy_n(output, bytes_of(tensor), output_of(tensor) + i * bytes_of(tensor));
      output += bytes_of(tensor);
    }
  }
}

Task Hierarchy::run_equal(Tensor tensor) {
  using enum Operation;
  const Operation operation = call_->operation;
  const OperationInfo& kind = info(operation);
  const size_t bytes = bytes_of(tensor);
  const size_t all = bytes * (kind.split ? size_ : 1) * (kind.concat ? size_ : 1);
  if (operation == kPermute) co_return co_await permute(tensor);
  if (operation == kAllReduce) co_return co_await all_reduce(tensor);
  if (operation == kReduce && reaches_root_directly(bytes)) co_return co_await reduce(tensor);
  // Two members have nothing to gain from a tree, and no third to agree with.
  if (size_ > 2 && is_small(all)) co_return co_await tree_move(tensor);
  if (size_ > 2 && kind.senders == Who::kRoot) co_await agree();

  if (operation == kReduce) co_return co_await reduce(tensor);
  if (operation == kReduceScatter) co_return co_await reduce_blocks(tensor, equal_blocks(bytes));
  if (operation == kBroadcast) co_return co_await broadcast(tensor);
  if (kind.concat && !kind.split && uses_output(*call_, me_) && bytes > 0) {
    // Then nothing that arrives can overwrite this member's own block.
    std::byte* own = output_of(tensor) + me_ * bytes;
    if (own != tensor.input) copy_bytes(own, input_of(tensor), bytes);
    tensor.input = own;
  }
  if (operation == kAllGather) co_return co_await spread(output_of(tensor), equal_blocks(bytes));

  std::vector<Link> links(size_);
  for (int member = 0; member < size_; ++member) {
    if (uses_input(*call_, me_) && uses_output(*call_, member))
      links[member].out = {kind.split ? member * bytes : 0, bytes};
    if (uses_output(*call_, me_) && uses_input(*call_, member))
      links[member].in = {kind.concat ? member * bytes : 0, bytes};
  }
  co_await exchange(input_of(tensor), output_of(tensor), std::move(links));
}

Task Hierarchy::run_variable() {
  const Call& call = *call_;
  if (call.operation == Operation::kRaggedAllToAll) co_return co_await ragged();
  const Tensor tensor = sole_tensor(call);
  const size_t row = call.row * bytes_of(call.type);
  Extents sent(size_), received(size_);
  for_each_input_block(call, me_, size_, [&](size_t member, int64_t first, int64_t rows) {
    sent[member] = {first * row, rows * row};
  });
  for_each_output_block(call, me_, size_, [&](size_t member, int64_t first, int64_t rows) {
    received[member] = {first * row, rows * row};
  });
  if (call.operation == Operation::kReduceScatterV)
    co_return co_await reduce_blocks(tensor, std::move(sent));
  if (call.operation == Operation::kAllGatherV) {
    std::byte* own = output_of(tensor) + received[me_].offset;
    if (own != call.input) copy_bytes(own, input_of(tensor), received[me_].bytes);
    co_return co_await spread(output_of(tensor), std::move(received));
  }
  std::vector<Link> links(size_);
  for (int member = 0; member < size_; ++member) links[member] = {sent[member], received[member]};
  co_await exchange(input_of(tensor), output_of(tensor), std::move(links));
}

}  // namespace shoal::comm
