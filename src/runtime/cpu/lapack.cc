#include "runtime/cpu/lapack.h"

#include <cmath>
#include <cstring>
#include <map>

#include "base/fail.h"
#include "base/rows.h"
#include "base/scalar.h"
#include "runtime/cpu/lapack_routines.h"
#include "runtime/workers.h"

namespace shoal::runtime {
namespace {

constexpr int64_t kAlignment = 64;

/// The product of a problem's three sizes from which OpenBLAS's threads gain.
double least_shared_steps(const LapackRoutine& row) {
  if (row.real_name == "trsm") return std::pow(160, 3);  // Its threads meet only once.
  return std::pow(row.traits <= LapackRoutine::kWorkspace ? 400 : 1024, 3);
}

std::vector<std::string_view> words(std::string_view text) {
  std::vector<std::string_view> found;
  while (!text.empty()) {
    found.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(found.back().size() + 1, text.size()));
  }
  return found;
}

int narrow(int64_t size) {
  if (size > INT32_MAX) bad_input("is too large for LAPACK, which counts in 32 bits");
  return static_cast<int>(size);
}

/// The attributes' values, unless one is missing or is not among those of this row.
std::optional<std::array<int, 4>> match_options(const LapackRoutine& row, const CustomCall& call) {
  std::array<int, 4> values{};
  int count = 0;
  for (const std::string_view option : words(row.options)) {
    const size_t equals = option.find('=');
    const std::string_view allowed = option.substr(equals + 1);
    const std::optional<int64_t> value = call.attributes.integer(option.substr(0, equals));
    const auto spells = [&](char letter) {
      return letter == '*' || value == (letter <= '1' ? letter - '0' : letter);
    };
    if (!value || std::ranges::none_of(allowed, spells)) return std::nullopt;
    values[count++] = static_cast<int>(*value);
  }
  return values;
}

/// A call's arrays, checked against a signature.
struct Binding {
  struct Array {
    int64_t bytes = 0;  ///< Of one problem.
    int copy_of = -1;
    bool is_private = false;
  };

  Binding(std::string_view signature, ElementType type, const CustomCall& call)
      : operands(call.operands.size()) {
    const auto misfit = [&] {
      bad_input("its arrays do not fit the routine, which is `{}` with T = {}", signature,
                name_of(type));
    };
    std::vector<std::string_view> terms = words(signature);
    const std::vector<ArrayType> given = joined(call.operands, call.results);
    if (terms.size() != given.size() + 1 || terms[operands] != "->") misfit();
    terms.erase(terms.begin() + operands);

    Dims batch_dims;
    for (const std::string_view term : terms) {
      const ArrayType& array = given[arrays.size()];
      const std::string_view letters = term.substr(1, term.find_first_of("=!") - 1);
      if (array.dims.size() < letters.size()) misfit();
      const std::span own = std::span(array.dims).last(letters.size());
      if (arrays.empty()) {
        batch_dims.assign(array.dims.begin(), array.dims.end() - letters.size());
        sizes['k'] = std::ranges::min(own);
        sizes['j'] = std::max<int64_t>(sizes['k'] - 1, 0);
      }
      ArrayType wanted{type_of(term[0], type), batch_dims};
      for (size_t d = 0; d < letters.size(); ++d) {
        wanted.dims.push_back(sizes.try_emplace(letters[d], narrow(own[d])).first->second);
      }
      if (term != "*" && array != wanted) misfit();
      arrays.push_back({term == "*" ? 0 : product(own) * static_cast<int64_t>(bytes_of(array.type)),
                        term.find('=') != std::string_view::npos ? term.back() - '0' : -1,
                        term.ends_with('!')});
    }
    if (sizes['r'] > sizes['k']) misfit();
    batch = product(batch_dims);
  }

  static ElementType type_of(char letter, ElementType type) {
    if (letter == 'C') return type == ElementType::kF32 ? ElementType::kC64 : ElementType::kC128;
    if (letter == 'I') return ElementType::kS32;
    return letter == 'R' ? real_type(type) : type;
  }

  size_t operands;
  std::vector<Array> arrays;  ///< Operands, then results.
  std::map<char, int64_t> sizes;
  int64_t batch = 0;
};

bool all_finite(ElementType type, const std::byte* data, int64_t bytes) {
  Extent extent;
  extent.add(type, data, bytes / static_cast<int64_t>(bytes_of(type)));
  return extent.nans == 0 && extent.least > -HUGE_VAL && extent.most < HUGE_VAL;
}

/// One rank's command.
class Solver {
 public:
  Solver(const LapackRoutine& row, Binding binding, const LapackProblem& problem, int threads)
      : row_(row), binding_(std::move(binding)), problem_(problem) {
    problem_.real_count = narrow(1 + (row.real_count != nullptr ? row.real_count(problem_) : 0));
    problem_.integer_count = narrow(8 * int64_t{problem_.k} + 3);
    problem_.work_size = (row.traits & LapackRoutine::kWorkspace) != 0 ? ask_work_size() : 0;
    // With fewer problems than threads, OpenBLAS shares out each one itself.
    const double work_ns = 100.0 * binding_.batch + binding_.batch * binding_.arrays[0].bytes;
    threads_ = binding_.batch >= threads ? threads_worth(threads, work_ns) : 1;
    const double steps = 1.0 * (problem_.m > 0 ? problem_.m : problem_.n) * problem_.n * problem_.k;
    if (binding_.batch < threads && steps >= least_shared_steps(row)) library_threads_ = threads;
  }

  void operator()(void* const* buffers) const {
    for_shares(threads_, binding_.batch, [&](int64_t begin, int64_t end) {
      const LibraryThreads team(library_threads_);
      LapackProblem problem = problem_;
      const auto room = [](int64_t count, size_t size) {
        return round_up(count * size, kAlignment);
      };
      const int64_t work = room(problem.work_size, bytes_of(problem.type));
      const int64_t reals = room(problem.real_count, bytes_of(real_type(problem.type)));
      const int64_t integers = room(problem.integer_count, sizeof(int));
      const Binding::Array& first = binding_.arrays[0];
      problem.work = thread_scratch(work + reals + integers + (first.is_private ? first.bytes : 0));
      problem.reals = problem.work + work;
      problem.integers = problem.reals + reals;
      for (int64_t i = begin; i < end; ++i) solve(problem, buffers, i, problem.integers + integers);
    });
  }

 private:
  int ask_work_size() const {
    LapackProblem query = problem_;
    BlasScalar answer{}, ignored{};  // A query writes the first element of a few arrays, no more.
    int info = 0;
    query.work = reinterpret_cast<std::byte*>(answer.data());
    query.reals = query.integers = reinterpret_cast<std::byte*>(ignored.data());
    query.in.fill(query.reals);
    query.out.fill(query.reals);
    if (row_.signature.ends_with('I'))
      query.out[result_count() - 1] = reinterpret_cast<std::byte*>(&info);
    row_.run(query);
    if (info < 0 || query.status < 0) bad_input("LAPACK rejects its sizes or attributes");
    // The answer is a float, which may have been rounded down.
    return narrow(static_cast<int64_t>(load_real(real_type(query.type), query.work) * 1.000001) +
                  1);
  }

  size_t result_count() const { return binding_.arrays.size() - binding_.operands; }

  void solve(LapackProblem& problem, void* const* buffers, int64_t index, std::byte* spare) const {
    for (size_t i = 0; i < binding_.arrays.size(); ++i) {
      const Binding::Array& array = binding_.arrays[i];
      std::byte* at = static_cast<std::byte*>(buffers[i]) + index * array.bytes;
      if (array.is_private) at = std::copy_n(at, array.bytes, spare) - array.bytes;
      if (array.copy_of >= 0 && at != problem.in[array.copy_of]) {
        std::copy_n(problem.in[array.copy_of], array.bytes, at);
      }
      (i < binding_.operands ? problem.in[i] : problem.out[i - binding_.operands]) = at;
    }
    if (row_.traits != LapackRoutine::kIterative ||
        all_finite(problem.type, problem.in[0], binding_.arrays[0].bytes)) {
      return row_.run(problem);
    }
    for (size_t i = 0; i < result_count(); ++i) {  // All ones is NaN, and -1 as INFO.
      std::fill_n(problem.out[i], binding_.arrays[binding_.operands + i].bytes, std::byte{0xFF});
    }
  }

  const LapackRoutine& row_;
  Binding binding_;
  LapackProblem problem_;
  int threads_;
  int library_threads_ = 1;
};

}  // namespace

std::optional<Loader> lapack_call(const CustomCall& call) {
  std::string known_options;
  for (const ElementInfo& entry : kElementTypes) {
    const ElementType type = entry.type;
    if (blas_letter(type) == 0) continue;
    for (const LapackRoutine& row : lapack_routines()) {
      const std::string_view name = is_complex(type) ? row.complex_name : row.real_name;
      if (name.empty() || call.target != lapack_target(type, name)) continue;
      known_options += fmt::format("{}`{}`", known_options.empty() ? "" : " or ", row.options);
      const std::optional<std::array<int, 4>> options = match_options(row, call);
      if (!options) continue;
      return [&row, name, type, options, binding = Binding(row.signature, type, call)](Rank& rank) {
        auto size = [sizes = binding.sizes](char letter) mutable { return narrow(sizes[letter]); };
        const LapackProblem problem{BlasRoutine(type, name, rank.threads),
                                    type,
                                    size('m'),
                                    size('n'),
                                    size('k'),
                                    size('r'),
                                    *options};
        return Command(Solver(row, binding, problem, rank.threads));
      };
    }
  }
  if (!known_options.empty()) bad_input("needs the attributes {}", known_options);
  return std::nullopt;
}

}  // namespace shoal::runtime
