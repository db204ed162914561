#include "hlo/parser.h"

#include <unordered_map>
#include <unordered_set>

#include "hlo/builder.h"
#include "hlo/shape_inference.h"
#include "hlo/value_syntax.h"

namespace shoal::hlo {
namespace {

using enum Opcode;

/// An empty value of the right type for each attribute.
const Attribute* find_attribute(std::string_view name) {
  static const std::unordered_map<std::string_view, Attribute> known = {
#define SHOAL_ENTRY(key, text, Type) {text, attr::key({})},
      SHOAL_ATTRIBUTES(SHOAL_ENTRY)
#undef SHOAL_ENTRY
  };
  const auto found = known.find(name);
  return found == known.end() ? nullptr : &found->second;
}

/// Attributes that cannot change a value. Any other unknown one is refused: it may be a
/// misspelling.
bool is_ignored(std::string_view name) {
  static const std::unordered_set<std::string_view> ignored = {"async_execution_thread",
                                                               "constrain_layout",
                                                               "control-predecessors",
                                                               "cross_program_prefetch_index",
                                                               "domain",
                                                               "execution_thread",
                                                               "indices_are_sorted",
                                                               "inferred_dimension",
                                                               "is_composite",
                                                               "literal",
                                                               "operand_precision",
                                                               "origin",
                                                               "original_value",
                                                               "padding_type",
                                                               "parameter_replication",
                                                               "result_accuracy",
                                                               "schedule",
                                                               "statistics",
                                                               "unique_indices"};
  return ignored.contains(name);
}

/// Where in `called` the computations of an attribute go.
std::optional<size_t> callee_position(std::string_view name) {
  static const std::unordered_map<std::string_view, size_t> positions = {
      {"to_apply", 0},  {"calls", 0},  {"called_computations", 0}, {"branch_computations", 0},
      {"condition", 0}, {"body", 1},   {"true_computation", 0},    {"false_computation", 1},
      {"select", 0},    {"scatter", 1}};
  const auto found = positions.find(name);
  return found == positions.end() ? std::nullopt : std::optional(found->second);
}

class Parser {
 public:
  Parser(std::string_view text, std::string file)
      : scanner_(text, {module_.keep_text(std::move(file)), 1, 1}) {}

  Module parse() && {
    module_.source = scanner_.here();
    if (scanner_.accept_word("HloModule")) parse_header();
    if (scanner_.peek_word() == "module" && scanner_.peek_past_word() == '@') {
      scanner_.fail("this is StableHLO; Shoal reads HLO, as in lowered.compile().as_text()");
    }
    Computation* last = nullptr;
    while (!scanner_.at_end()) {
      if (parse_debug_table()) continue;
      const bool is_entry = scanner_.accept_word("ENTRY");
      if (is_entry && module_.entry != nullptr) scanner_.fail("a second ENTRY computation");
      last = parse_named_computation();
      if (is_entry) module_.entry = last;
    }
    if (last == nullptr) scanner_.fail_expecting("a computation");
    if (module_.entry == nullptr) module_.entry = last;
    return std::move(module_);
  }

 private:
  struct Scope {
    Builder builder;
    std::unordered_map<std::string_view, Instruction*> names;
    int call_depth = 0;
  };

  void parse_header() {
    module_.name = scanner_.name();
    while (scanner_.accept(",")) {
      const std::string_view key = scanner_.word();
      scanner_.expect("=");
      if (key == "replica_count" || key == "num_partitions") {
        const int64_t count = scanner_.integer();
        if (count < 1 || count > kMaxRanks) {
          scanner_.fail(fmt::format("{} must be between 1 and {}", key, kMaxRanks));
        }
        (key == "replica_count" ? module_.replicas : module_.partitions) = count;
      } else if (key == "input_output_alias") {
        module_.input_output_aliases = parse_as<Aliases>();
      } else if (key == "frontend_attributes") {
        module_.frontend_attributes = parse_as<Dictionary>();
      } else {
        scanner_.any_value();
      }
    }
  }

  template <typename T>
  T parse_as() {
    AttributeValue value(std::in_place_type<Held<T>>);
    parse_value(scanner_, value);
    return std::get<T>(std::move(value));
  }

  /// Calls `field` with each key of `{key=value key=value}`; it returns whether it read the value.
  template <typename Field>
  void parse_fields(Field field) {
    scanner_.expect("{");
    while (!scanner_.accept("}")) {
      const std::string_view key = scanner_.word();
      scanner_.expect("=");
      if (!field(key)) scanner_.any_value();
      scanner_.accept(",");
    }
  }

  /// Reads any of the records that lead to a line of the user's code.
  std::string_view parse_user_code() {
    std::string file;
    int64_t line = 0;
    std::string_view place;
    parse_fields([&](std::string_view key) {
      if (key == "source_file") {
        file = scanner_.quoted();
      } else if (key == "file_name_id") {
        file = debug_tables_["FileNames"][scanner_.integer()];
      } else if (key == "line" || key == "source_line") {
        line = scanner_.integer();
      } else if (key == "file_location_id") {
        place = debug_tables_["FileLocations"][scanner_.integer()];
      } else if (key == "stack_frame_id") {
        place = debug_tables_["StackFrames"][scanner_.integer()];
      } else {
        return false;
      }
      return true;
    });
    return file.empty() ? place : module_.keep_text(fmt::format("{}:{}", file, line));
  }

  bool parse_debug_table() {
    const auto table = debug_tables_.find(scanner_.peek_word());
    if (table == debug_tables_.end()) return false;
    scanner_.word();
    while (scanner_.peek() >= '0' && scanner_.peek() <= '9') {
      const int64_t id = scanner_.integer();
      table->second[id] =
          scanner_.peek() == '"' ? module_.keep_text(scanner_.quoted()) : parse_user_code();
    }
    return true;
  }

  Computation* parse_named_computation() {
    const Source source = scanner_.here();
    const std::string_view name = scanner_.name();
    if (scanner_.peek() == '(') {  // The signature repeats what the body says.
      scanner_.any_value();
      scanner_.expect("->");
      parse_shape(scanner_);
    }
    Computation* computation = parse_body(name);
    while (scanner_.accept(",")) {
      scanner_.word();
      scanner_.expect("=");
      scanner_.any_value();
    }
    if (!computations_.emplace(name, computation).second) {
      fail_at(source, fmt::format("computation %{} is defined twice", name));
    }
    return computation;
  }

  Computation* parse_body(std::string_view name) {
    const Scanner::Nested nested(scanner_);
    Computation* computation = module_.make_computation(std::string(name));
    Scope scope{Builder(module_, *computation)};
    scanner_.expect("{");
    Instruction* last = nullptr;
    do {
      const bool is_root = scanner_.peek_past_word() != '=' && scanner_.accept_word("ROOT");
      if (is_root && computation->root != nullptr) scanner_.fail("a second ROOT");
      const Source source = scanner_.here();
      const std::string_view label = scanner_.name();
      scanner_.expect("=");
      last = parse_instruction(scope, label, source, parse_optional_shape());
      if (!scope.names.emplace(label, last).second) refuse(*last, "the name is defined twice");
      if (is_root) computation->root = last;
    } while (!scanner_.accept("}"));
    if (computation->root == nullptr) computation->root = last;

    auto& parameters = computation->parameters;
    std::ranges::stable_sort(parameters, {}, [](auto* p) { return p->get(attr::kIndex); });
    for (int64_t i = 0; i < std::ssize(parameters); ++i) {
      if (parameters[i]->get(attr::kIndex) == i) continue;
      refuse(*parameters[i], "parameters are numbered from 0 without gap or repeat: expected {}",
             i);
    }
    call_depths_[computation] = scope.call_depth;
    return computation;
  }

  std::optional<Shape> parse_optional_shape() {
    return at_shape(scanner_) ? std::optional(parse_shape(scanner_)) : std::nullopt;
  }

  Instruction* parse_instruction(Scope& scope, std::string_view name, const Source& source,
                                 const std::optional<Shape>& shape) {
    const Scanner::Nested nested(scanner_);
    Instruction* instruction = module_.make_instruction();
    instruction->name = name;
    instruction->source = source;
    const bool is_start = parse_opcode(*instruction);
    scope.builder.set_origin(*instruction);

    if (instruction->is(kConstant)) {
      if (!shape) refuse(*instruction, "needs its shape");
      scanner_.expect("(");
      Instruction* constant = parse_constant(scope.builder, *shape);
      scanner_.expect(")");
      parse_attributes(scope, *constant);
      return constant;
    }
    if (instruction->is(kParameter)) {
      const Dims number = scanner_.integers("(", ")");
      if (number.size() != 1) refuse(*instruction, "needs its number");
      instruction->set(attr::kIndex(number[0]));
      scope.builder.computation().parameters.push_back(instruction);
    } else {
      scanner_.list("(", ")", [&] { instruction->operands.push_back(parse_operand(scope)); });
    }
    parse_attributes(scope, *instruction);
    if (is_start) wrap_in_async_start(*instruction, shape);
    instruction->shape = infer_shape(*instruction, shape ? &*shape : nullptr);
    return scope.builder.append(instruction);
  }

  /// Returns whether the op is spelled `X-start`.
  bool parse_opcode(Instruction& instruction) {
    const Source source = scanner_.here();
    const std::string_view text = scanner_.word();
    const auto without = [&](std::string_view suffix) {
      return text.ends_with(suffix) ? opcode_named(text.substr(0, text.size() - suffix.size()))
                                    : std::nullopt;
    };
    std::optional<Opcode> opcode = opcode_named(text);
    const bool is_start = !opcode && without("-start");
    if (is_start) opcode = without("-start");
    if (!opcode && without("-update")) opcode = kAsyncUpdate;
    // Alone among them, all-reduce-start has the shape of its result.
    if (!opcode && without("-done")) opcode = text == "all-reduce-done" ? kCopy : kAsyncDone;
    if (!opcode || (is_start && opcode == kParameter)) {
      fail_at(source, fmt::format("%{}: the op '{}' is not supported", instruction.name, text));
    }
    instruction.opcode = *opcode;
    return is_start && opcode != kAllReduce;
  }

  void wrap_in_async_start(Instruction& start, const std::optional<Shape>& shape) {
    Computation* wrapped = module_.make_computation(start.name);
    Builder builder(module_, *wrapped);
    builder.set_origin(start);
    Instructions parameters;
    for (const Instruction* operand : start.operands) {
      parameters.push_back(builder.parameter(operand->shape));
    }
    std::optional<Shape> result;
    if (shape && shape->elements.size() > 1) result = shape->elements[1];
    wrapped->root = builder.add(start.opcode, parameters, start, result, start.called);
    start = {{}, kAsyncStart, start.name, {}, start.operands, {wrapped}, {}, start.source};
  }

  Instruction* parse_constant(Builder& builder, const Shape& shape) {
    if (shape.is_array()) {
      Instruction* constant = builder.add(kConstant, {}, {}, shape);
      constant->literal = parse_literal(scanner_, shape);
      return constant;
    }
    if (!shape.is_tuple()) scanner_.fail("a token is no constant");
    Instructions elements;
    scanner_.list("(", ")", [&] {
      if (elements.size() == shape.elements.size()) scanner_.fail_expecting("')'");
      if (scanner_.peek_past_word() == '[') parse_shape(scanner_);
      elements.push_back(parse_constant(builder, shape.elements[elements.size()]));
    });
    return builder.add(kTuple, elements, {}, shape);
  }

  Instruction* parse_operand(Scope& scope) {
    const std::optional<Shape> shape = parse_optional_shape();
    const Source source = scanner_.here();
    if (scanner_.peek_past_word() == '(') {
      return parse_instruction(scope, scanner_.peek_word(), source, shape);
    }
    if (scanner_.peek() != '%' && scanner_.peek_word().empty())
      scanner_.fail_expecting("an operand");
    const std::string_view name = scanner_.name();
    const auto found = scope.names.find(name);
    if (found == scope.names.end()) fail_at(source, fmt::format("%{} is not defined", name));
    Instruction* operand = found->second;
    while (scanner_.accept("#")) {
      scope.builder.set_origin(*operand);
      operand = scope.builder.add(kGetTupleElement, {operand}, {attr::kIndex(scanner_.integer())});
    }
    if (shape && *shape != operand->shape) {
      fail_at(source,
              fmt::format("%{} is {}, not {}", name, to_string(operand->shape), to_string(*shape)));
    }
    return operand;
  }

  void parse_attributes(Scope& scope, Instruction& instruction) {
    // After an inline instruction, a comma may lead to the next operand instead.
    for (Scanner ahead = scanner_; ahead.accept(",") && ahead.peek_past_word() == '=';
         ahead = scanner_) {
      scanner_.expect(",");
      const Source source = scanner_.here();
      const std::string_view key = scanner_.word();
      scanner_.expect("=");
      if (key == "metadata") {
        instruction.source.user_code = parse_user_code();
      } else if (key == "order" && instruction.is(Opcode::kCompare)) {  // From JAX 0.11 on.
        const std::string_view order = scanner_.any_value();
        if (order == "TOTAL") instruction.set(attr::kComparisonType({"TOTALORDER"}));
        if (order != "TOTAL" && order != "PARTIAL")
          refuse(instruction, "its order is {}, not TOTAL or PARTIAL", order);
      } else if (const Attribute* empty = find_attribute(key)) {
        Attribute attribute = *empty;
        parse_value(scanner_, attribute.value);
        instruction.set(std::move(attribute));
      } else if (const std::optional<size_t> position = callee_position(key)) {
        parse_callees(scope, instruction, *position, key.ends_with("_computations"));
      } else if (is_ignored(key)) {
        scanner_.any_value();
      } else {
        fail_at(source, fmt::format("%{}: unknown attribute '{}'", instruction.name, key));
      }
    }
    if (std::ranges::count(instruction.called, nullptr) > 0) {
      refuse(instruction, "names only one of its two computations");
    }
  }

  void parse_callees(Scope& scope, Instruction& caller, size_t position, bool is_list) {
    const auto parse_one = [&] {
      Computation* callee = nullptr;
      if (scanner_.peek() == '{') {
        callee = parse_body(caller.name);
      } else {
        const Source source = scanner_.here();
        const std::string_view name = scanner_.name();
        callee = computations_.contains(name) ? computations_[name] : nullptr;
        if (callee == nullptr) {
          fail_at(source, fmt::format("computation %{} is not defined above this line", name));
        }
      }
      scope.call_depth = std::max(scope.call_depth, call_depths_[callee] + 1);
      if (scope.call_depth > kMaxNesting)
        refuse(caller, "calls nest more than {} deep", kMaxNesting);
      caller.called.resize(std::max(caller.called.size(), position + 1));
      caller.called[position++] = callee;
    };
    is_list ? scanner_.list("{", "}", parse_one) : parse_one();
  }

  Module module_;
  Scanner scanner_;
  std::unordered_map<std::string_view, Computation*> computations_;
  std::unordered_map<const Computation*, int> call_depths_;
  std::map<std::string_view, std::unordered_map<int64_t, std::string_view>> debug_tables_ = {
      {"FileNames", {}}, {"FunctionNames", {}}, {"FileLocations", {}}, {"StackFrames", {}}};
};

}  // namespace

Module parse(std::string_view text, std::string file) {
  return Parser(text, std::move(file)).parse();
}

Attributes parse_attributes(std::string_view text) {
  const std::string quoted = fmt::format("'{}'", text);
  Scanner scanner(text, {quoted, 1, 1});
  Attributes attributes;
  while (!scanner.at_end()) {
    const Attribute* empty = find_attribute(scanner.peek_word());
    if (empty == nullptr) scanner.fail_expecting("an attribute");
    scanner.word();
    scanner.expect("=");
    Attribute attribute = *empty;
    parse_value(scanner, attribute.value);
    attributes.set(std::move(attribute));
    if (!scanner.at_end()) scanner.expect(",");
  }
  return attributes;
}

}  // namespace shoal::hlo
