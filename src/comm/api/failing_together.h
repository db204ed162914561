#pragma once

#include "base/fail.h"
#include "shoal/comm.h"

namespace shoal::comm {

/// Runs `body`. What it throws also fails the job, and so is the cause that the other ranks report.
decltype(auto) failing_together(const Communicator& world, const auto& body) try {
  return body();
} catch (...) {
  const Error error = current_error();
  world.abort(error.what(), error.kind());
  throw;
}

}  // namespace shoal::comm
