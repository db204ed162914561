// Small calls, where only the number of steps counts. All are one all-reduce along a tree of the
// hosts' first members. Data that only moves is or-ed into a zeroed buffer.
//
// Cost: 2 x ceil(log8(hosts)) - 1 steps over the network; one, up to 8 hosts.
#include <cstring>

#include "comm/across/hierarchy.h"

namespace shoal::comm {
namespace {

/// A power of two, so that reducing each family at once follows the pairwise tree.
constexpr int kRadix = 8;

constexpr Call kBitwiseOr{.reduction = Reduction::kOr};

}  // namespace

bool Hierarchy::is_small(size_t bytes) const { return bytes <= tree_bytes(host_count()); }

bool Hierarchy::reaches_root_directly(size_t bytes) const {
  return host_count() == 2 || (host_count() <= kRadix && is_small(bytes));
}

Task Hierarchy::tree_reduce(const Call& how, Tensor tensor) {
  const bool raw = host_count() == size_ && size_ <= kRadix;  // One step reduces it all.
  const Reducer last(how, tensor.type, raw ? Stage::kWhole : Stage::kLast, size_);
  const size_t bytes = bytes_of(tensor);
  const size_t wide = bytes * (raw ? 1 : last.growth());
  std::byte* partial = room_in(scratch_, wide * (std::min(host_count(), kRadix) + 1));
  const std::byte* mine = raw ? input_of(tensor) : partial;
  if (!raw) {
    lists_[0].assign(neighbours(), 0);
    lists_[0][0] = static_cast<int64_t>(tensor.count);
    co_await among_neighbours({.operation = Operation::kReduceScatterV,
                               .input = tensor.input,
                               .output = partial,
                               .type = tensor.type,
                               .reduction = how.reduction,
                               .send = {lists_[0]},
                               .custom = how.custom},
                              /*partial=*/true);
  }

  int stride = 1;
  for (; slot_[me_] == 0; stride *= kRadix) {
    const int head = home_ - home_ % (stride * kRadix);
    const bool top = stride * kRadix >= host_count();
    if (!top && home_ != head) {
      send(hosts_[head][0], mine, wide);
      recv(hosts_[head][0], output_of(tensor), bytes);
      co_await all_messages();
      break;
    }
    const std::byte* sources[kRadix];
    size_t count = 0;
    for (int host = head; host < host_count() && count < kRadix; host += stride) {
      std::byte* room = partial + (count + 1) * wide;
      sources[count++] = host == home_ ? mine : room;
      if (host == home_) continue;
      if (top) send(hosts_[host][0], mine, wide);
      recv(hosts_[host][0], room, wide);
    }
    co_await all_messages();
    if (wide > 0 && top) last({sources, count}, output_of(tensor), wide);
    if (top) break;
    if (wide > 0) Reducer(how, tensor.type, Stage::kMiddle)({sources, count}, partial, wide);
  }
  while ((stride /= kRadix) > 0) {
    for (int i = 1; i < kRadix && home_ + i * stride < host_count(); ++i) {
      send(hosts_[home_ + i * stride][0], output_of(tensor), bytes);
    }
  }
  if (neighbours() > 1) {
    co_await among_neighbours(
        {Operation::kBroadcast, tensor.output, tensor.output, tensor.count, tensor.type});
  }
  co_await all_messages();
}

Task Hierarchy::agree() { co_await tree_reduce(kBitwiseOr, {.type = ElementType::kU8}); }

Task Hierarchy::tree_move(Tensor tensor) {
  const OperationInfo& kind = info(call_->operation);
  const size_t block = bytes_of(tensor);
  const size_t row = block * (kind.split ? size_ : 1);  // What one sender has.
  const size_t all = row * (kind.concat ? size_ : 1);
  std::byte* table = room_in(results_, all);
  if (kind.reduces) {
    co_await tree_reduce(*call_, {tensor.input, table, all / bytes_of(tensor.type), tensor.type});
  } else {
    std::fill_n(table, all, std::byte{});
    if (uses_input(*call_, me_))
      copy_bytes(table + (kind.concat ? me_ * row : 0), input_of(tensor), row);
    co_await tree_reduce(kBitwiseOr, {table, table, all, ElementType::kU8});
  }
  for (size_t sender = 0; sender < (kind.concat ? size_ : 1) && uses_output(*call_, me_);
       ++sender) {
    copy_bytes(output_of(tensor) + sender * block,
               table + sender * row + (kind.split ? me_ * block : 0), block);
  }
}

}  // namespace shoal::comm
