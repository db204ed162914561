#pragma once

#include <memory>

#include "base/dims.h"

namespace shoal {

/// Groups of ranks, or source-target pairs. Equal ones share their memory: a large job's thousands
/// of collectives each list all of its ranks, in one of a few ways.
class RankLists {
 public:
  RankLists(std::vector<Dims> lists = {});

  operator const std::vector<Dims>&() const { return *lists_; }
  const std::vector<Dims>& operator*() const { return *lists_; }
  bool operator==(const RankLists& other) const {
    return lists_ == other.lists_ || *lists_ == *other.lists_;
  }

  bool operator<(const RankLists& other) const {
    return lists_ != other.lists_ && *lists_ < *other.lists_;
  }

 private:
  std::shared_ptr<const std::vector<Dims>> lists_;
};

}  // namespace shoal
