shoal_layer(compiler
  actions.cc buffers.cc cache.cc compile.cc inline_loops.cc kernel_set.cc library_calls.cc load.cc
  lower.cc module_file.cc named_groups.cc schedule.cc)
target_link_libraries(shoal_compiler PUBLIC shoal_passes shoal_codegen shoal_runtime shoal_routines shoal_ffi)
shoal_depends_on_cuda(actions.cc compile.cc load.cc)
if(SHOAL_CUDA)
  target_sources(shoal_compiler PRIVATE cuda_library_calls.cc)
  target_link_libraries(shoal_compiler PRIVATE shoal_cuda_runtime)
endif()

# libshoal.so: the API of include/shoal/program.h.
add_library(shoal_shared SHARED public_api.cc)
add_library(Shoal::shoal ALIAS shoal_shared)
target_include_directories(shoal_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(shoal_shared PUBLIC shoal_comm_shared PRIVATE shoal_compiler)
target_link_options(shoal_shared PRIVATE LINKER:--no-undefined,-Bsymbolic-functions)
set_target_properties(shoal_shared PROPERTIES OUTPUT_NAME shoal EXPORT_NAME shoal
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH $ORIGIN)
