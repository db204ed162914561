// shoal._program: compiled programs. docs/python.md is the manual.
#include "shoal/program.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/fail.h"
#include "graph.h"
#include "runner.h"

namespace shoal::python {
namespace {

using namespace nb::literals;

Device device_named(const std::string& name) {
  if (name != "cpu" && name != "cuda") bad_input("the device is 'cpu' or 'cuda', not '{}'", name);
  return name == "cpu" ? Device::kCpu : Device::kCuda;
}

void bind_modules(nb::module_& module) {
  nb::class_<ArrayType>(module, "ArrayType", "A parameter or a result, on one rank.")
      .def_prop_ro("shape",
                   [](const ArrayType& self) {
                     return nb::typed<nb::tuple, int, nb::ellipsis>(nb::tuple(nb::cast(self.dims)));
                   })
      .def_prop_ro("dtype",
                   [](const ArrayType& self) { return nb::borrow<nb::any>(dtype_of(self.type)); })
      .def_prop_ro(
          "bounded",
          [](const ArrayType& self) {
            Dims dims = sequence(0, std::ssize(self.dims));
            std::erase_if(dims, [&](int64_t d) { return !self.is_bounded(d); });
            return dims;
          },
          "The dimensions for which `shape` is only a bound.")
      .def("__repr__", [](const ArrayType& self) { return to_string(self); });

  nb::class_<Module>(module, "Module", "Verified HLO.")
      .def_static(
          "parse",
          [](const std::string& text, const std::string& name) {
            return Module::parse(text, name);
          },
          "text"_a, "name"_a = "<text>", nb::call_guard<WithoutGil>(),
          "Errors give `name`, line and column.")
      .def_static(
          "read", [](const std::filesystem::path& path) { return Module::read(path); }, "path"_a,
          nb::call_guard<WithoutGil>(), "Reads a file, or a directory that XLA dumped into.")
      .def("__str__", &Module::to_string);
}

void bind_programs(nb::module_& module) {
  using Count = std::optional<int>;
  using Arrays = nb::typed<nb::list, nb::any>;

  nb::class_<Runner>(module, "LoadedProgram", "A program that is ready to run.")
      .def(
          "__call__",
          [](Runner& self, const nb::args& arguments) {
            return Arrays(self.run(arguments, false));
          },
          "Runs the program, and returns the leaves of its result.")
      .def(
          "run",
          [](Runner& self, const nb::typed<nb::sequence, nb::any>& arguments, bool donate) {
            return Arrays(self.run(arguments, donate));
          },
          "arguments"_a, "donate"_a = false,
          "With `donate`, results may overwrite the arguments that the module aliases them to.");

  nb::class_<Program>(module, "Program", "Compiled code for all the ranks of a job.")
      .def(
          "__init__",
          [](Program* self, const Module& source, Count ranks, Count partitions,
             const std::string& device, bool cache, const std::vector<std::string>& disable) {
            CompileOptions options{device_named(device), ranks, partitions};
            options.use_cache = cache;
            options.caller_buffers = true;
            options.disabled_passes = disable;
            new (self) Program(source, options);
          },
          "module"_a, "ranks"_a = nb::none(), nb::kw_only(), "partitions"_a = nb::none(),
          "device"_a = "cpu", "cache"_a = true, "disable"_a = nb::tuple(),
          nb::call_guard<WithoutGil>())
      .def_prop_ro("ranks", &Program::ranks)
      .def_prop_ro("parameters", &Program::parameters)
      .def_prop_ro("results", &Program::results)
      .def(
          "load",
          [](const Program& self, const WorldHandle* world, const std::vector<GroupHandle>& groups,
             std::optional<double> timeout_s) {
            if (world != nullptr && timeout_s) bad_input("a communicator has its own time-out");
            if (world == nullptr && !groups.empty()) bad_input("groups need their communicator");
            std::vector<Group> named;
            std::ranges::transform(groups, std::back_inserter(named), &GroupHandle::group);
            return new Runner(self, world != nullptr ? world->rank : nullptr, named, timeout_s);
          },
          "world"_a = nb::none(), nb::kw_only(), "groups"_a = nb::tuple(), "timeout"_a = nb::none(),
          "Loads it on one rank of `world`, or else on a thread for each rank. `groups` give "
          "their members to a graph's named groups.");

  module.def("load_plugin", load_plugin, "plugin"_a,
             "Makes a library's XLA FFI handlers available to programs compiled from now on.");
  module.def(
      "register_handler",
      [](const std::string& target, const nb::capsule& handler, const std::string& stage) {
        register_handler(target, stage, handler.data());
      },
      "target"_a, "handler"_a, "stage"_a = "execute",
      "The same for one handler, in a capsule as `jax.ffi.pycapsule` makes it.");
}

}  // namespace
}  // namespace shoal::python

NB_MODULE(_program, module) {
  using namespace shoal::python;
  nb::module_::import_("shoal._comm");  // It has the communicators, and translates errors.
  import_numpy();
  bind_modules(module);
  bind_programs(module);
  bind_graphs(module);
}
