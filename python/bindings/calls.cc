#include "calls.h"

#include "base/fail.h"

namespace shoal::python {
namespace {

using enum Operation;

bool splits(Operation op) { return op == kScatter || op == kReduceScatter || op == kAllToAll; }
bool joins(Operation op) { return op == kGather || op == kAllGather || op == kAllToAll; }

bool receives(const Call& call, int rank) {
  if (call.operation == kReduce || call.operation == kGather) return rank == call.root;
  return call.operation == kPermute ? call.source != kNoRank : call.operation != kSend;
}

/// A scalar is one row.
int64_t rows_of(const Array& array) { return array.dims.empty() ? 1 : array.dims[0]; }

/// Sets an output that is like the input, but for its rows.
void attach_output(Exchange& exchange, nb::handle out, int64_t rows, bool keeps_shape) {
  const Array& input = exchange.input;
  const auto dims = [&] {
    Dims all(input.dims.begin(), input.dims.end());
    if (all.empty()) all.resize(1);
    all[0] = rows;
    return all;
  };
  if (out.is_none()) {
    exchange.output = keeps_shape ? new_array(input, input.dims) : new_array(input, dims());
  } else {
    exchange.given = nb::borrow(out);
    const Array& output = exchange.output =
        out.is(input.object) && input.writable ? input : output_array(out);
    const size_t count = rows * product(input.dims.subspan(input.dims.empty() ? 0 : 1));
    if (output.type != input.type || output.count() != count) {
      bad_input("{}: the output is {}, but an input of {} gives {}",
                name_of(exchange.call.operation), describe(output.type, output.dims),
                describe(input.type, input.dims),
                keeps_shape ? describe(input.type, input.dims) : describe(input.type, dims()));
    }
  }
  exchange.call.output = exchange.output.data;
}

void attach_input(Exchange& exchange, nb::handle input) {
  if (input.is_none()) bad_input("{}: the input is None", name_of(exchange.call.operation));
  exchange.input = input_array(input);
  exchange.call.input = exchange.input.data;
  exchange.call.type = exchange.input.type;
}

}  // namespace

nb::object Exchange::result() && {
  if (given) return std::move(given);
  return output.object ? to_python(std::move(output)) : nb::none();
}

Reduction reduction_named(std::string_view name) {
  if (name == "prod") return Reduction::kProduct;  // As graphs and NumPy spell it.
  std::string names;
  for (int i = 0; i < static_cast<int>(Reduction::kCustom); ++i) {
    if (name_of(static_cast<Reduction>(i)) == name) return static_cast<Reduction>(i);
  }
  for (int i = 0; i < static_cast<int>(Reduction::kCustom); ++i) {
    names.append(i > 0 ? ", " : "").append(name_of(static_cast<Reduction>(i)));
  }
  bad_input("there is no reduction '{}'; there are {}", name, names);
}

Exchange even_exchange(const Group& group, const Call& call, nb::handle input, nb::handle out) {
  Exchange exchange{call};
  const Operation op = call.operation;
  if (input.is_none() && !out.is_none()) {
    exchange.output = output_array(out);
    exchange.given = nb::borrow(out);
    exchange.call.output = exchange.output.data;
    exchange.call.count = exchange.output.count();
    exchange.call.type = exchange.output.type;
    return exchange;  // The engine refuses the null input on a rank that has to send.
  }
  attach_input(exchange, input);
  const int64_t rows = rows_of(exchange.input);
  const int parts = splits(op) ? group.size() : 1;
  if (rows % parts != 0) {
    bad_input("{}: the first axis of {} does not divide among {} ranks", name_of(op),
              describe(exchange.input.type, exchange.input.dims), parts);
  }
  exchange.call.count = exchange.input.count() / parts;
  if (receives(call, group.rank())) {
    attach_output(exchange, out, rows / parts * (joins(op) ? group.size() : 1),
                  splits(op) == joins(op));
  }
  return exchange;
}

Exchange uneven_exchange(const Group& group, const Call& call, nb::handle input, nb::handle out,
                         Dims send_counts, Dims recv_counts) {
  Exchange exchange{call, {}, {}, std::move(send_counts), std::move(recv_counts)};
  attach_input(exchange, input);
  const Array& given = exchange.input;
  const auto total = [&](const Dims& counts, const Dims& other, bool listed) {
    const Dims& list = listed ? counts : other;
    const bool valid = std::ranges::all_of(list, [](int64_t n) { return n >= 0 && n >> 47 == 0; });
    if (std::ssize(list) != group.size() || !valid) {
      bad_input("{}: it takes a count of 0 or more rows for each of the {} ranks",
                name_of(call.operation), group.size());
    }
    return listed ? std::reduce(list.begin(), list.end()) : list[group.rank()];
  };
  const Dims& send = exchange.send_counts;
  const Dims& recv = exchange.recv_counts;
  if (const int64_t sent = total(send, recv, call.operation != kAllGatherV);
      sent != rows_of(given)) {
    bad_input("{}: the counts send {} rows, but the input is {}", name_of(call.operation), sent,
              describe(given.type, given.dims));
  }
  attach_output(exchange, out, total(recv, send, call.operation != kReduceScatterV), false);
  exchange.call.send.counts = send;
  exchange.call.recv.counts = recv;
  exchange.call.row = product(given.dims.subspan(given.dims.empty() ? 0 : 1));
  return exchange;
}

}  // namespace shoal::python
