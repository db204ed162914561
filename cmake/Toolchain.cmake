# The language, warnings and output folders that every target shares.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang) # It reports libstdc++ 12's own std::stable_sort.
  add_compile_options(-Wno-deprecated-declarations -Wno-pass-failed) # Sanitizers undo `omp simd`.
endif()
if(SHOAL_SANITIZE)
  add_compile_options(-fsanitize=${SHOAL_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${SHOAL_SANITIZE})
endif()

# For link options that depend on what a layer ends up in.
set(shoal_is_executable $<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>)

# One folder of src/, as the static library shoal_NAME.
function(shoal_layer name)
  add_library(shoal_${name} STATIC ${ARGN})
  target_include_directories(shoal_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
endfunction()

# Files that Highway builds for the baseline, AVX2 and AVX-512, or for NEON. They never fuse a
# multiplication with an addition, so that all give the same bits. Under a sanitizer they take minutes
# to compile, so that build has the baseline alone.
function(shoal_for_each_isa)
  set(targets "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
  if(SHOAL_SANITIZE)
    set(targets HWY_COMPILE_ONLY_STATIC)
  endif()
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_DEFINITIONS ${targets}
    COMPILE_OPTIONS "-fopenmp-simd;-ffp-contract=off;-fno-trapping-math;-fno-sanitize=alignment")
endfunction()
