shoal_layer(collective_timing collective_timing.cc)
target_link_libraries(shoal_collective_timing PUBLIC shoal_comm)
shoal_layer(comm_commands bench_collectives.cc launch.cc timed_gpu.cc topology.cc)
target_link_libraries(shoal_comm_commands PUBLIC shoal_comm shoal_collective_timing
  PRIVATE nlohmann_json::nlohmann_json)
shoal_depends_on_cuda(timed_gpu.cc)
if(SHOAL_CUDA)
  set_source_files_properties(timed_gpu.cc PROPERTIES COMPILE_OPTIONS "${shoal_cuda_includes}")
endif()

add_executable(shoal comm_commands.cc main.cc)
target_link_libraries(shoal PRIVATE shoal_comm_commands CLI11::CLI11)
target_compile_definitions(shoal PRIVATE
  SHOAL_VERSION="${PROJECT_VERSION}" SHOAL_COMPILER=$<BOOL:${SHOAL_COMPILER}>)
# CLI11 is header-only and takes twice as long at -O2, so hot loops belong in a library.
target_compile_options(shoal PRIVATE -O1)

if(SHOAL_COMPILER)
  pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip) # Its CMake file also demands its tools.
  shoal_layer(npz npy_header.cc npz.cc npz_writer.cc)
  target_link_libraries(shoal_npz PUBLIC shoal_base PRIVATE PkgConfig::libzip)
  shoal_layer(program_commands bench_program.cc inspect.cc program_job.cc results.cc run.cc)
  target_link_libraries(shoal_program_commands PUBLIC shoal_compiler shoal_npz)
  target_sources(shoal PRIVATE program_commands.cc)
  target_link_libraries(shoal PRIVATE shoal_program_commands)
endif()
