#include "compiler/kernel_set.h"

#include "hlo/printer.h"

namespace shoal::compiler {

runtime::KernelId KernelSet::add(const codegen::cpu::KernelSpec& spec) {
  return add(fmt::format("{} {}{}", spec.threads, spec.over_range, hlo::fingerprint(*spec.fusion)),
             spec);
}

runtime::KernelId KernelSet::add(const std::string& text, const codegen::cpu::KernelSpec& spec) {
  const auto [at, is_new] = ids_.emplace(text, static_cast<runtime::KernelId>(specs_.size()));
  if (is_new) {
    specs_.push_back(spec);
    description_ += text;
  }
  return at->second;
}

std::vector<const hlo::Computation*> KernelSet::fusions() const {
  std::vector<const hlo::Computation*> all;
  all.reserve(specs_.size());
  for (const codegen::cpu::KernelSpec& spec : specs_) all.push_back(spec.fusion);
  return all;
}

}  // namespace shoal::compiler
