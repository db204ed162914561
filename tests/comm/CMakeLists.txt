find_package(hwy REQUIRED)

add_library(comm_testing STATIC conformance.cc jobs.cc oracle.cc)
target_include_directories(comm_testing PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(comm_testing PUBLIC shoal_comm)
target_compile_options(comm_testing PRIVATE -ffp-contract=off)

shoal_test(comm SOURCES conformance_test.cc faults_test.cc kernels_test.cc store_trial_test.cc limits_test.cc
  LIBRARIES comm_testing hwy::hwy)

add_executable(job_rank job_rank.cc)
target_link_libraries(job_rank PRIVATE comm_testing)
add_executable(c_api_test c_api_test.c)
target_link_libraries(c_api_test PRIVATE Shoal::comm)
add_test(NAME c_api COMMAND c_api_test)
set_target_properties(job_rank c_api_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# benchmarks/mpi_peers.py links it with each MPI. This only keeps it compiling, and linted.
find_package(PkgConfig REQUIRED)
pkg_check_modules(mpi QUIET IMPORTED_TARGET ompi-c)
if(mpi_FOUND)
  add_library(mpi_peer OBJECT ${PROJECT_SOURCE_DIR}/benchmarks/mpi_peer.cc)
  target_compile_definitions(mpi_peer PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(mpi_peer PRIVATE shoal_comm PkgConfig::mpi)
endif()
