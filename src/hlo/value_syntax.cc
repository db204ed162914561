#include "hlo/value_syntax.h"

#include <cstdlib>

#include "base/parse_number.h"
#include "base/scalar.h"
#include "hlo/shape_inference.h"

namespace shoal::hlo {
namespace {

void parse_layout(Scanner& scanner, Shape& shape) {
  // A brace may also open the body that follows a signature.
  Scanner ahead = scanner;
  if (!ahead.accept("{")) return;
  const char first = ahead.peek();
  if ((first < '0' || first > '9') && first != ':' && first != '}') return;
  scanner.expect("{");
  Dims order;
  while (scanner.peek() != ':' && scanner.peek() != '}') {
    if (!order.empty()) scanner.expect(",");
    order.push_back(scanner.integer());
  }
  if (scanner.accept(":")) {  // Element size, memory space and the like.
    while (scanner.peek() != '}') {
      if (!scanner.accept("#") && !scanner.accept("*")) scanner.any_value();
    }
  }
  if (!std::ranges::is_permutation(order, sequence(0, shape.rank()))) {
    scanner.fail(fmt::format("a layout of {} must list each dimension once", to_string(shape)));
  }
  scanner.expect("}");
  if (!std::ranges::is_sorted(order, std::greater())) shape.minor_to_major = std::move(order);
}

/// Whether `text` is a value of the type, which is not complex.
bool store_number(std::string_view text, ElementType type, std::byte* element) {
  if (text == "true" || text == "false") text = text == "true" ? "1" : "0";
  if (is_float(type)) {
    double value = 0;
    if (!shoal::parse_number(text, value)) return false;
    store_float(type, element, value);
    return true;
  }
  int64_t value = 0;
  if (uint64_t bits = 0; type == ElementType::kU64) {
    if (!shoal::parse_number(text, bits)) return false;
    value = static_cast<int64_t>(bits);
  } else if (!shoal::parse_number(text, value)) {
    return false;
  }
  store_integer(type, element, value);
  return load_integer(type, element) == value;
}

void parse_number(Scanner& scanner, ElementType type, std::vector<std::byte>& bytes) {
  scanner.peek();
  const std::string_view text = scanner.number();
  bytes.resize(bytes.size() + bytes_of(type));
  if (!store_number(text, type, &*(bytes.end() - static_cast<int64_t>(bytes_of(type))))) {
    scanner.fail(fmt::format("{} is no value of {}", text.substr(0, 40), name_of(type)));
  }
  if (text.ends_with("nan") && scanner.peek() == '(') scanner.any_value();  // Its payload.
}

void parse_elements(Scanner& scanner, const Shape& shape, int64_t dim,
                    std::vector<std::byte>& bytes) {
  if (dim < shape.rank()) {
    int64_t count = 0;
    scanner.list("{", "}", [&] {
      parse_elements(scanner, shape, dim + 1, bytes);
      ++count;
    });
    if (count != shape.dims[dim] && (count > 0 || shape.count() > 0)) {
      scanner.fail(fmt::format("dimension {} of {} has {} elements, but {} are given", dim,
                               to_string(shape), shape.dims[dim], count));
    }
  } else if (is_complex(shape.type)) {
    for (const std::string_view before : {"(", ","}) {
      scanner.expect(before);
      parse_number(scanner, real_type(shape.type), bytes);
    }
    scanner.expect(")");
  } else {
    parse_number(scanner, shape.type, bytes);
  }
}

/// `0_1x2_2`: a list of integers per dimension, each of `least` to `most`.
Groups parse_per_dimension(Scanner& scanner, size_t least, size_t most) {
  Groups dims;
  do {
    Dims& values = dims.emplace_back();
    do values.push_back(scanner.integer());
    while (scanner.accept("_"));
    if (values.size() < least || values.size() > most) {
      scanner.fail(fmt::format("expected {} numbers for each dimension", least));
    }
    values.resize(most);
  } while (scanner.peek_word().find_first_of("-0123456789") == 1 && scanner.accept("x"));
  return dims;
}

void parse(Scanner& scanner, bool& value) {
  value = scanner.accept_word("true");
  if (!value && !scanner.accept_word("false")) scanner.fail_expecting("true or false");
}

void parse(Scanner& scanner, int64_t& value) { value = scanner.integer(); }
void parse(Scanner& scanner, Dims& value) { value = scanner.integers(); }
void parse(Scanner& scanner, RankLists& value) { value = parse_groups(scanner); }
void parse(Scanner& scanner, std::string& value) { value = scanner.quoted(); }

void parse(Scanner& scanner, Verbatim& value) {
  value.text = scanner.peek() == '"' ? scanner.quoted() : std::string(scanner.any_value());
}

void parse(Scanner& scanner, Slice& slice) {
  scanner.list("{", "}", [&] {
    SliceDim& dim = slice.emplace_back();
    scanner.expect("[");
    dim.start = scanner.integer();
    scanner.expect(":");
    dim.limit = scanner.integer();
    if (scanner.accept(":")) dim.stride = scanner.integer();
    scanner.expect("]");
  });
}

void parse(Scanner& scanner, Padding& padding) {
  for (const Dims& dim : parse_per_dimension(scanner, 2, 3)) {
    padding.push_back({dim[0], dim[1], dim[2]});
  }
}

void parse(Scanner& scanner, Window& window) {
  static const std::map<std::string_view, std::vector<int64_t WindowDim::*>> fields = {
      {"size", {&WindowDim::size}},
      {"stride", {&WindowDim::stride}},
      {"pad", {&WindowDim::pad_low, &WindowDim::pad_high}},
      {"lhs_dilate", {&WindowDim::lhs_dilation}},
      {"rhs_dilate", {&WindowDim::rhs_dilation}},
      {"rhs_reversal", {&WindowDim::reversed}},
  };
  scanner.expect("{");
  while (!scanner.accept("}")) {
    const auto field = fields.find(scanner.peek_word());
    if (field == fields.end()) scanner.fail_expecting("a window field such as size, stride or pad");
    scanner.word();
    scanner.expect("=");
    const auto& members = field->second;
    const Groups dims = parse_per_dimension(scanner, members.size(), members.size());
    if (!window.empty() && window.size() != dims.size()) {
      scanner.fail("the window's fields differ in their number of dimensions");
    }
    window.resize(dims.size());
    for (size_t d = 0; d < dims.size(); ++d) {
      for (size_t i = 0; i < members.size(); ++i) window[d].*members[i] = dims[d][i];
    }
  }
}

void parse(Scanner& scanner, ConvLabels& labels) {
  const auto positions = [&](std::string_view text, std::string expected) {
    for (char digit = '0'; expected.size() < text.size() && digit <= '9'; ++digit)
      expected += digit;
    if (!std::ranges::is_permutation(text, expected)) {
      scanner.fail(fmt::format("the labels {} must be an ordering of {}", text, expected));
    }
    Dims dims;
    for (const char label : expected) dims.push_back(static_cast<int64_t>(text.find(label)));
    return dims;
  };
  const std::string_view operands = scanner.word();  // With the dash of the arrow.
  const size_t split = operands.find('_');
  if (split == std::string_view::npos || !operands.ends_with('-') || !scanner.accept(">")) {
    scanner.fail("expected labels such as b01f_01io->b01f");
  }
  labels.input = positions(operands.substr(0, split), "bf");
  labels.kernel = positions(operands.substr(split + 1, operands.size() - split - 2), "oi");
  labels.output = positions(scanner.word(), "bf");
}

void parse(Scanner& scanner, Aliases& aliases) {
  scanner.list("{", "}", [&] {
    Alias& alias = aliases.emplace_back();
    alias.output_path = scanner.integers();
    scanner.expect(":");
    const bool has_path = scanner.accept("(");
    alias.operand = scanner.integer();
    if (!has_path) return;
    scanner.expect(",");
    alias.operand_path = scanner.integers();
    if (scanner.accept(",")) scanner.word();  // may-alias or must-alias.
    scanner.expect(")");
  });
}

void parse(Scanner& scanner, Shapes& shapes) {
  scanner.list("{", "}", [&] { shapes.push_back(parse_shape(scanner)); });
}

void parse(Scanner& scanner, Dictionary& dictionary) {
  scanner.list("{", "}", [&] {
    const std::string key(scanner.word());
    scanner.expect("=");
    Verbatim value;
    parse(scanner, value);
    dictionary[key] = std::move(value.text);
  });
}

}  // namespace

bool at_shape(Scanner& scanner) { return scanner.peek() == '(' || scanner.peek_past_word() == '['; }

Shape parse_shape(Scanner& scanner) {
  if (scanner.peek() == '(') {
    const Scanner::Nested nested(scanner);
    std::vector<Shape> elements;
    scanner.list("(", ")", [&] { elements.push_back(parse_shape(scanner)); });
    return Shape::tuple(std::move(elements));
  }
  if (scanner.accept_word("token")) {
    scanner.expect("[");
    scanner.expect("]");
    return Shape::token();
  }
  const std::optional<ElementType> type = element_type_named(scanner.peek_word());
  if (!type) scanner.fail_expecting("an element type");
  scanner.word();
  Shape shape = Shape::array(*type);
  scanner.list("[", "]", [&] {
    if (shape.rank() == kMaxRank) scanner.fail(fmt::format("more than {} dimensions", kMaxRank));
    if (scanner.peek() == '?') scanner.fail("a size known at run time needs a bound, such as <=64");
    if (scanner.accept("<=")) shape.bounded |= 1U << shape.rank();
    shape.dims.push_back(scanner.integer());
  });
  if (const std::string fault = size_fault(shape); !fault.empty()) scanner.fail(fault);
  parse_layout(scanner, shape);
  return shape;
}

Literal parse_literal(Scanner& scanner, const Shape& shape) {
  if (Scanner ahead = scanner; ahead.accept("{") && ahead.accept("...") && ahead.accept("}")) {
    scanner = ahead;
    return nullptr;
  }
  std::vector<std::byte> bytes;
  parse_elements(scanner, shape, 0, bytes);
  return std::make_shared<std::vector<std::byte>>(std::move(bytes));
}

void parse_value(Scanner& scanner, AttributeValue& value) {
  std::visit([&](auto& alternative) { parse(scanner, alternative); }, value);
}

}  // namespace shoal::hlo
