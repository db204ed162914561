#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <new>

#include "cli/commands.h"
#include "shoal/error.h"

namespace shoal::cli {
namespace {

int report(ErrorKind kind, std::string_view message) {
  std::fprintf(stderr, "shoal: %.*s\n", static_cast<int>(message.size()), message.data());
  return static_cast<int>(kind);
}

int dispatch(int argc, char** argv) {
  CLI::App app("Runs XLA HLO programs and collectives on many ranks.", "shoal");
  app.set_version_flag("--version", "shoal " SHOAL_VERSION);
  app.require_subcommand(1);
  CLI::App& bench = *app.add_subcommand("bench", "Time a program or the collectives");
  bench.require_subcommand(1);

  add_launch(app);
  add_topology(app);
  add_bench_collectives(bench);
#if SHOAL_COMPILER
  add_run(app);
  add_inspect(app);
  add_bench_program(bench);
#endif

  try {
    app.parse(argc, argv);
  } catch (const CLI::RuntimeError& status) {
    return status.get_exit_code();
  } catch (const CLI::ParseError& error) {  // --help and --version also come this way.
    return app.exit(error) == 0 ? 0 : static_cast<int>(ErrorKind::kBadInput);
  }
  return 0;
}

}  // namespace
}  // namespace shoal::cli

int main(int argc, char** argv) {
  using shoal::ErrorKind;
  using shoal::cli::report;
  try {
    return shoal::cli::dispatch(argc, argv);
  } catch (const shoal::Error& error) {
    return report(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    return report(ErrorKind::kBadInput, "out of memory");
  } catch (const std::exception& error) {
    return report(ErrorKind::kInternal, fmt::format("a bug in Shoal: {}", error.what()));
  }
}
