#include "base/rank_lists.h"

#include <array>

namespace shoal {

RankLists::RankLists(std::vector<Dims> lists) {
  constexpr size_t kRemembered = 32;
  thread_local std::array<std::weak_ptr<const std::vector<Dims>>, kRemembered> recent;
  thread_local size_t made = 0;
  for (const auto& each : recent) {
    lists_ = each.lock();
    if (lists_ != nullptr && *lists_ == lists) return;
  }
  recent[made++ % kRemembered] = lists_ =
      std::make_shared<const std::vector<Dims>>(std::move(lists));
}

}  // namespace shoal
