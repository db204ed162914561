#include "base/call_attributes.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/parse_number.h"
#include "base/scalar.h"

namespace shoal {
namespace {

using Kind = CallAttribute::Kind;

constexpr int kMaxDepth = 32;
constexpr int64_t kMaxElements = 1 << 24;

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  CallAttribute parse() {
    CallAttribute all;
    if (!peek().empty()) dictionary(all, 0);
    if (!peek().empty()) fail("the end");
    return all;
  }

 private:
  [[noreturn]] void fail(std::string_view expected) const {
    bad_input("backend_config: expected {} at '{:.30}'", expected, rest_);
  }

  std::string_view peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_;
  }

  bool accept(std::string_view token) {
    if (!peek().starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(fmt::format("'{}'", token));
  }

  std::string_view word() {
    const std::string_view text = peek().substr(0, peek().find_first_of(" \t\r\n,:=<>[]{}\""));
    if (text.empty()) fail("a name, a number, a string, an array or a dictionary");
    rest_.remove_prefix(text.size());
    return text;
  }

  char hex_byte(std::string_view digits) const {
    uint8_t byte = 0;
    if (digits.size() < 2 || !parse_number(digits.substr(0, 2), byte, 16)) fail("two hex digits");
    return static_cast<char>(byte);
  }

  /// After its opening quote.
  std::string quoted() {
    constexpr std::string_view kEscapes = "\\\"nt";
    std::string text;
    for (; !rest_.starts_with('"'); rest_.remove_prefix(1)) {
      if (rest_.size() < 2) fail("a closing quote");
      if (rest_[0] != '\\') {
        text += rest_[0];
      } else if (const size_t escape = kEscapes.find(rest_[1]); escape != std::string_view::npos) {
        text += "\\\"\n\t"[escape];
        rest_.remove_prefix(1);
      } else {
        text += hex_byte(rest_.substr(1));
        rest_.remove_prefix(2);
      }
    }
    rest_.remove_prefix(1);
    return text;
  }

  ElementType type_named(std::string_view mlir) const {
    if (mlir == "i1") return ElementType::kPred;
    std::string name(mlir.starts_with('i') ? "s" : "");
    for (const char letter : mlir) {
      if (letter != 'i') name += static_cast<char>(std::tolower(letter));
    }
    const std::optional<ElementType> type = element_type_named(name);
    if (!type || is_complex(*type)) fail(fmt::format("a number type in place of '{}'", mlir));
    return *type;
  }

  /// Floats in hexadecimal are bit patterns.
  void append(CallAttribute& to, std::string_view number) const {
    uint64_t bits = number == "true" ? 1 : 0;
    bool valid = number == "true" || number == "false";
    if (number.starts_with("0x")) {
      valid = parse_number(number.substr(2), bits, 16);
    } else if (double real = 0; is_float(to.type)) {
      valid = parse_number(number, real);
      store_float(to.type, &bits, real);
    } else if (int64_t negative = 0; number.starts_with('-')) {
      valid = parse_number(number, negative);
      bits = negative;
    } else if (!valid) {
      valid = parse_number(number, bits);
    }
    if (!valid) fail(fmt::format("a value of {} in place of '{}'", name_of(to.type), number));
    to.bytes.append(reinterpret_cast<const char*>(&bits), bytes_of(to.type));
  }

  /// `array<i32: 1, 2>`, after the bracket.
  void array(CallAttribute& value) {
    value.type = type_named(word());
    for (bool more = accept(":"); more; more = accept(",")) append(value, word());
    expect(">");
  }

  /// `dense<[1, 2]> : tensor<2xi32>`, after the bracket. One value stands for all of them.
  void dense(CallAttribute& value) {
    const std::string hex = accept("\"0x") ? quoted() : "";
    std::vector<std::string_view> numbers;
    while (!accept(">")) {
      if (!accept("[") && !accept("]") && !accept(",")) numbers.push_back(word());
    }
    expect(":");
    expect("tensor<");
    std::string_view shape = word();
    expect(">");
    int64_t count = 1;
    for (size_t x = 0; (x = shape.find('x')) != std::string_view::npos;
         shape.remove_prefix(x + 1)) {
      uint32_t size = 0;
      if (!parse_number(shape.substr(0, x), size) || count * size > kMaxElements) {
        fail(fmt::format("a tensor of at most {} elements", kMaxElements));
      }
      count *= size;
    }
    value.type = type_named(shape);
    for (size_t i = 0; i < hex.size(); i += 2) value.bytes += hex_byte(hex.substr(i, 2));
    for (const std::string_view number : numbers) append(value, number);
    if (const std::string one = value.bytes; one.size() == bytes_of(value.type)) {
      for (int64_t i = 1; i < count; ++i) value.bytes += one;
    }
    if (value.bytes.size() != count * bytes_of(value.type)) fail("a value for each element");
  }

  void scalar(CallAttribute& value) {
    const std::string_view number = word();
    value.type = number.find('.') != std::string_view::npos ? ElementType::kF64 : ElementType::kS64;
    if (number == "true" || number == "false") value.type = ElementType::kPred;
    if (accept(":")) value.type = type_named(word());
    append(value, number);
  }

  void entry(CallAttribute& value, int depth) {
    value.name = accept("\"") ? quoted() : word();
    expect("=");
    if (peek().starts_with('{')) return dictionary(value, depth + 1);
    value.kind = Kind::kArray;
    if (accept("array<")) return array(value);
    if (accept("dense<")) return dense(value);
    value.kind = accept("\"") ? Kind::kString : Kind::kScalar;
    if (value.kind == Kind::kScalar) return scalar(value);
    value.bytes = quoted();
  }

  void dictionary(CallAttribute& value, int depth) {
    if (depth > kMaxDepth) fail("fewer nested dictionaries");
    expect("{");
    while (!accept("}")) {
      if (!value.entries.empty()) expect(",");
      entry(value.entries.emplace_back(), depth);
    }
    std::ranges::sort(value.entries, {}, &CallAttribute::name);
  }

  std::string_view rest_;
};

}  // namespace

std::optional<int64_t> CallAttribute::integer(std::string_view entry) const {
  const auto found = std::ranges::find(entries, entry, &CallAttribute::name);
  if (found == entries.end() || found->kind != Kind::kScalar || is_float(found->type)) return {};
  return load_integer(found->type, found->bytes.data());
}

CallAttribute parse_call_attributes(std::string_view text) { return Parser(text).parse(); }

}  // namespace shoal
