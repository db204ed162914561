#pragma once

#include "runtime/instance.h"

namespace shoal::compiler {

/// On the device that it was compiled for. Every rank of `world` loads the same programs in the
/// same order. Both must outlive the instance.
std::unique_ptr<runtime::Instance> load(const runtime::Program& program, Communicator& world,
                                        const runtime::Observer& observer = {});

}  // namespace shoal::compiler
