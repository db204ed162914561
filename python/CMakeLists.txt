# The package is assembled in build/python/shoal: links to the sources, beside what is compiled.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/shoal)
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/shoal shoal/*.py shoal/py.typed)
foreach(name ${sources} jax torch)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/shoal/${name} ${package}/${name} SYMBOLIC)
endforeach()
foreach(folder bin lib)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/${folder} ${package}/${folder} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package}/include SYMBOLIC)

# shoal_extension(NAME LIBRARY SOURCE...): the module shoal.NAME, and its stubs.
function(shoal_extension name library)
  nanobind_add_module(${name} NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN shoal ${ARGN})
  target_link_libraries(${name} PRIVATE shoal_python_arrays ${library})
  # An RPATH, unlike a RUNPATH, leaves a conda interpreter's own libstdc++ in reach.
  target_link_options(${name} PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
  nanobind_add_stub(${name}_stub MODULE shoal.${name} OUTPUT ${package}/${name}.pyi
    PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS ${name} _comm)
  if(SKBUILD)
    install(TARGETS ${name} DESTINATION .)
    install(FILES ${package}/${name}.pyi DESTINATION .)
  endif()
endfunction()

shoal_layer(python_arrays bindings/arrays.cc bindings/result_pool.cc)
shoal_extension(_comm shoal_comm_shared bindings/calls.cc bindings/comm.cc)
get_target_property(nanobind_library _comm LINK_LIBRARIES)
list(GET nanobind_library 0 nanobind_library)
target_link_libraries(shoal_python_arrays PUBLIC shoal_base PRIVATE ${nanobind_library} Python::NumPy)
set_target_properties(${nanobind_library} PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # Not ours to lint.

# The package compiles the PyTorch backend on first use. This target shows it to clang-tidy.
if(SHOAL_TESTS)
  add_library(torch_backend OBJECT EXCLUDE_FROM_ALL shoal/torch/backend/backend.cc)
  target_include_directories(torch_backend SYSTEM PRIVATE ${Python_SITEARCH}/torch/include)
  target_link_libraries(torch_backend PRIVATE shoal_comm_shared Python::Module)
endif()

if(SHOAL_COMPILER)
  shoal_extension(_program shoal_shared bindings/graph.cc bindings/program.cc
    bindings/runner.cc bindings/team.cc)
endif()
