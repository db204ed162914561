#include "hlo/printer.h"

#include <fmt/format.h>

#include <unordered_map>

#include "base/scalar.h"

namespace shoal::hlo {
namespace {

using enum Opcode;

template <typename Items, typename Print>
std::string join(const Items& items, std::string_view separator, Print print) {
  std::string text;
  for (const auto& item : items) {
    if (&item != &*items.begin()) text += separator;
    text += print(item);
  }
  return text;
}

std::string print(bool value) { return value ? "true" : "false"; }
std::string print(int64_t value) { return std::to_string(value); }
std::string print(const Dims& dims) { return fmt::format("{{{}}}", fmt::join(dims, ",")); }

std::string print(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    if (c >= ' ' && c <= '~') {
      quoted += c;
    } else {
      quoted += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    }
  }
  return quoted + '"';
}

std::string print(const Verbatim& value) {
  const bool is_word = std::ranges::all_of(
      value.text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
  return is_word && !value.text.empty() ? value.text : print(value.text);
}

std::string print(const SliceDim& dim) {
  return fmt::format("[{}:{}{}]", dim.start, dim.limit,
                     dim.stride == 1 ? "" : ":" + print(dim.stride));
}

std::string print(const Alias& alias) {
  return fmt::format("{}: ({}, {})", print(alias.output_path), alias.operand,
                     print(alias.operand_path));
}

std::string print(const Shape& shape) { return to_string(shape, true); }

std::string print(const Padding& padding) {
  return join(padding, "x",
              [](const PadDim& d) { return fmt::format("{}_{}_{}", d.low, d.high, d.interior); });
}

std::string print(const Window& window) {
  if (window.empty()) return "{}";
  const auto field = [&](int64_t WindowDim::* member) {
    return join(window, "x", [&](const WindowDim& dim) { return print(dim.*member); });
  };
  const std::string pad = join(
      window, "x", [](const WindowDim& d) { return fmt::format("{}_{}", d.pad_low, d.pad_high); });
  return fmt::format("{{size={} stride={} pad={} lhs_dilate={} rhs_dilate={} rhs_reversal={}}}",
                     field(&WindowDim::size), field(&WindowDim::stride), pad,
                     field(&WindowDim::lhs_dilation), field(&WindowDim::rhs_dilation),
                     field(&WindowDim::reversed));
}

std::string print(const ConvLabels& labels) {
  const auto text = [](const Dims& dims, const std::string& letters) {
    return join(inverse_permutation(dims), "",
                [&](int64_t i) { return (letters + "0123456789")[i]; });
  };
  return text(labels.input, "bf") + "_" + text(labels.kernel, "oi") + "->" +
         text(labels.output, "bf");
}

std::string print(const Dictionary& dictionary) {
  return "{" +
         join(dictionary, ",",
              [](auto& entry) { return entry.first + "=" + print(entry.second); }) +
         "}";
}

template <typename T>
std::string print(const std::vector<T>& items) {
  return "{" + join(items, ",", [](const T& item) { return print(item); }) + "}";
}

std::string print(const RankLists& lists) { return print(*lists); }

void print_elements(const Shape& shape, int64_t dim, const std::byte*& element, std::string& text) {
  if (dim == shape.rank()) {
    text += element_to_string(shape.type, element);
    element += bytes_of(shape.type);
    return;
  }
  text += '{';
  for (int64_t i = 0; i < shape.dims[dim] && shape.count() > 0; ++i) {
    if (i > 0) text += ", ";
    print_elements(shape, dim + 1, element, text);
  }
  text += '}';
}

/// Gives each thing a name that no other has.
class Names {
 public:
  const std::string& add(const void* thing, const std::string& wanted) {
    std::string name = wanted;
    while (!uses_.emplace(name, 0).second) name = fmt::format("{}.{}", wanted, ++uses_[wanted]);
    return names_[thing] = name;
  }
  std::string operator()(const void* thing) const { return "%" + names_.at(thing); }

 private:
  std::unordered_map<std::string, int> uses_;
  std::unordered_map<const void*, std::string> names_;
};

class Printer {
 public:
  explicit Printer(bool anonymous) : anonymous_(anonymous) {}

  std::string print_all(const Computation& entry) && {
    for (const Computation* computation : with_callees(const_cast<Computation*>(&entry))) {
      text_ += computation == &entry ? "\nENTRY %" : "\n%";
      text_ += computations_.add(computation, anonymous_ ? "c" : computation->name) + " {\n";
      Names names;
      for (const Instruction* instruction : computation->instructions) {
        text_ += instruction == computation->root ? "  ROOT %" : "  %";
        text_ += anonymous_ ? print(int64_t{instruction->position})
                            : names.add(instruction, instruction->name);
        print_instruction(*instruction, names);
      }
      text_ += "}\n";
    }
    return std::move(text_);
  }

 private:
  void print_instruction(const Instruction& instruction, const Names& names) {
    text_ += fmt::format(" = {} {}(", print(instruction.shape), op_info(instruction.opcode).name);
    text_ += join(instruction.operands, ", ", [&](const Instruction* operand) {
      return anonymous_ ? print(int64_t{operand->position}) : names(operand);
    });
    if (instruction.is(kParameter)) text_ += print(instruction.get(attr::kIndex));
    if (instruction.is(kConstant)) print_literal(instruction);
    text_ += ')';
    for (const auto& [name, value] : instruction.all()) {
      if (instruction.is(kParameter) && name == attr::kIndex.name) continue;
      text_ += fmt::format(", {}={}", name, std::visit([](auto& v) { return print(v); }, value));
    }
    print_callees(instruction);
    text_ += '\n';
  }

  void print_literal(const Instruction& constant) {
    if (constant.literal == nullptr) {
      text_ += "{...}";
    } else if (anonymous_) {  // Bits, since NaNs differ.
      for (const std::byte byte : *constant.literal)
        text_ += fmt::format("{:02x}", static_cast<int>(byte));
    } else {
      const std::byte* element = constant.literal->data();
      print_elements(constant.shape, 0, element, text_);
    }
  }

  void print_callees(const Instruction& caller) {
    if (caller.called.empty()) return;
    const std::string first = computations_(caller.called.front());
    const std::string last = computations_(caller.called.back());
    if (caller.is(kWhile)) {
      text_ += fmt::format(", condition={}, body={}", first, last);
    } else if (caller.is(kSelectAndScatter)) {
      text_ += fmt::format(", select={}, scatter={}", first, last);
    } else if (caller.is(kConditional) || caller.called.size() > 1) {
      text_ +=
          fmt::format(", {}_computations={{{}}}", caller.is(kConditional) ? "branch" : "called",
                      join(caller.called, ", ", std::cref(computations_)));
    } else {
      text_ += (caller.is(kFusion) || caller.is(kAsyncStart) ? ", calls=" : ", to_apply=") + first;
    }
  }

  bool anonymous_;
  Names computations_;
  std::string text_;
};

}  // namespace

std::string element_to_string(ElementType type, const std::byte* element) {
  if (is_complex(type)) {
    const ElementType part = real_type(type);
    return fmt::format("({}, {})", element_to_string(part, element),
                       element_to_string(part, element + bytes_of(part)));
  }
  if (type == ElementType::kF64) return fmt::format("{}", load_real(type, element));
  if (is_float(type)) return fmt::format("{}", static_cast<float>(load_real(type, element)));
  const int64_t value = load_integer(type, element);
  if (type == ElementType::kPred) return print(value != 0);
  return is_signed(type) ? print(value) : std::to_string(static_cast<uint64_t>(value));
}

std::string to_string(const Module& module) {
  std::string header = "HloModule " + (module.name.empty() ? "module" : module.name);
  if (module.replicas > 0) header += ", replica_count=" + print(module.replicas);
  if (module.partitions > 0) header += ", num_partitions=" + print(module.partitions);
  if (!module.input_output_aliases.empty()) {
    header += ", input_output_alias=" + print(module.input_output_aliases);
  }
  if (!module.frontend_attributes.empty()) {
    header += ", frontend_attributes=" + print(module.frontend_attributes);
  }
  return header + "\n" + Printer(false).print_all(*module.entry);
}

std::string fingerprint(const Computation& computation) {
  return Printer(true).print_all(computation);
}

}  // namespace shoal::hlo
