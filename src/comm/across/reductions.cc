// Large reductions. Each block has an owner. Every host reduces the block among its own members,
// and sends the owner that one partial result.
//
// Cost: a host sends each block that it does not own once, as f32 if it is a narrow float that has
// yet to be rounded. An all-reduce then spreads the blocks, for 2 x (hosts - 1) / hosts in all.
#include "comm/across/hierarchy.h"

namespace shoal::comm {

Task Hierarchy::reduce_blocks(Tensor tensor, Extents blocks) {
  const bool raw = host_count() == size_;  // No host has anything to reduce.
  const Reducer last(*call_, tensor.type, raw ? Stage::kWhole : Stage::kLast, size_);
  const size_t growth = raw ? 1 : last.growth();
  const size_t width = bytes_of(tensor.type);

  // A piece for each block that the busiest member stands in for, and one from each host.
  const size_t fewest = std::ranges::min(hosts_, {}, &std::vector<int>::size).size();
  size_t slots = hosts_.size();
  for (const std::vector<int>& members : hosts_)
    slots += raw ? 0 : ceil_div(members.size(), fewest);
  const size_t piece = std::clamp(std::bit_floor(kWireScratchBytes / 2 / slots / growth),
                                  kWireShareBytes, kWirePieceBytes);
  const size_t longest = std::ranges::max(blocks, {}, &Extent::bytes).bytes;
  const size_t stride = std::min(piece, longest) * growth;
  std::byte* scratch = room_in(scratch_, 2 * slots * stride);

  // The next piece is on its way while this one is reduced.
  struct {
    std::vector<const std::byte*> sources;
    uint64_t messages;
  } rounds[2];
  const size_t count = std::max<size_t>(ceil_div(longest, piece), 1);
  // The first round of a variable call sends even empty pieces: those show that the lists agree.
  const bool variable = call_->operation == Operation::kReduceScatterV;
  for (size_t turn = 0; turn <= count; ++turn) {
    const auto piece_of = [&](int member) { return blocks[member].piece(turn * piece, piece); };
    const auto travels = [&](int member) {
      return piece_of(member).bytes > 0 || (turn == 0 && (variable || longest == 0));
    };
    std::byte* room = scratch + turn % 2 * slots * stride;
    std::vector<const std::byte*>& sources = rounds[turn % 2].sources;
    sources.resize(hosts_.size());
    for (int step = 1; step <= host_count() && turn < count; ++step) {
      const int host = (home_ + step) % host_count();
      if (host != home_ && travels(me_)) {
        sources[host] = room;
        recv(agent(me_, host), room, piece_of(me_).bytes * growth);
        room += stride;
      }
      for (size_t first = 0; first < hosts_[host].size(); first += neighbours()) {
        const std::span owners =
            std::span(hosts_[host])
                .subspan(first, std::min<size_t>(neighbours(), hosts_[host].size() - first));
        if (std::ranges::none_of(owners, travels)) continue;
        const std::byte* partial = input_of(tensor) + piece_of(owners[0]).offset;
        if (!raw) {
          lists_[0].assign(neighbours(), 0);
          lists_[1].assign(neighbours(), 0);
          for (size_t i = 0; i < owners.size(); ++i) {
            lists_[0][i] = static_cast<int64_t>(piece_of(owners[i]).bytes / width);
            lists_[1][i] = static_cast<int64_t>(piece_of(owners[i]).offset / width);
          }
          co_await among_neighbours({.operation = Operation::kReduceScatterV,
                                     .input = tensor.input,
                                     .output = room,
                                     .type = tensor.type,
                                     .reduction = call_->reduction,
                                     .send = {lists_[0], lists_[1]},
                                     .custom = call_->custom},
                                    /*partial=*/true);
          partial = std::exchange(room, room + stride);
        }
        if (slot_[me_] >= owners.size() || !travels(owners[slot_[me_]])) continue;
        const int owner = owners[slot_[me_]];
        owner == me_ ? void(sources[home_] = partial)
                     : send(owner, partial, piece_of(owner).bytes * growth);
      }
    }
    rounds[turn % 2].messages = posted();
    if (turn == 0) continue;
    const size_t done = (turn - 1) * piece;
    co_await messages_before(rounds[(turn - 1) % 2].messages);
    if (const size_t bytes = blocks[me_].piece(done, piece).bytes) {
      last(rounds[(turn - 1) % 2].sources, output_of(tensor) + done, bytes * growth);
    }
  }
}

Task Hierarchy::all_reduce(Tensor tensor) {
  // Between two hosts, one step moves no more than two would.
  const size_t bytes = bytes_of(tensor);
  if (is_small(bytes) || (host_count() == 2 && bytes <= kWirePairBytes))
    co_return co_await tree_reduce(*call_, tensor);
  const Extents shares = shares_of(bytes);
  co_await reduce_blocks({tensor.input, output_of(tensor) + shares[me_].offset, 0, tensor.type},
                         shares);
  co_await spread(output_of(tensor), shares);
}

Task Hierarchy::reduce(Tensor tensor) {
  const int root = call_->root;
  const size_t bytes = bytes_of(tensor);
  if (reaches_root_directly(bytes) || bytes == 0) {
    Extents blocks(size_);
    blocks[root].bytes = bytes;
    co_return co_await reduce_blocks(tensor, std::move(blocks));
  }
  // The root could not take in a partial result from each host, so all members own a share.
  const size_t slab = size_ * kWirePieceBytes;
  for (size_t at = 0; at < bytes; at += slab) {
    const Extents shares = shares_of(std::min(slab, bytes - at));
    std::byte* output = me_ == root ? output_of(tensor) + at : nullptr;
    std::byte* result =
        me_ == root ? output + shares[me_].offset : room_in(results_, shares[me_].bytes);
    co_await reduce_blocks({input_of(tensor) + at, result, 0, tensor.type}, shares);
    std::vector<Link> links(size_);
    for (int member = 0; member < size_ && me_ == root; ++member) links[member].in = shares[member];
    links[root].out = {0, shares[me_].bytes};
    co_await exchange(result, output, std::move(links));
  }
}

}  // namespace shoal::comm
