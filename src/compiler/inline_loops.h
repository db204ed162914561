#pragma once

#include "compiler/lower.h"

namespace shoal::compiler {

/// On a CPU, gives each long loop of small kernels one kernel that runs all of it.
void inline_loops(Lowered& lowered);

}  // namespace shoal::compiler
