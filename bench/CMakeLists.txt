add_library(bench_support STATIC
  support/candidates.cc
  support/harness.cc
  support/layer.cc
  support/peak.cc
  support/thread_race.cc
  support/timing.cc
  ${PROJECT_SOURCE_DIR}/tests/cpp/support/shapes.cc
  ${PROJECT_SOURCE_DIR}/tests/cpp/support/simulation.cc)
target_include_directories(bench_support
  PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests/cpp)
target_compile_definitions(bench_support
  PRIVATE CLIFFLESS_SPEED_CSV="${CMAKE_CURRENT_SOURCE_DIR}/speed.csv")
target_link_libraries(bench_support PUBLIC cliffless::cliffless)
# The peak is that of fused multiply-adds on registers, in any build type.
set_source_files_properties(support/peak.cc PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

function(add_benchmark name)
  add_executable(bench_${name} ${name}.cc)
  target_link_libraries(bench_${name} PRIVATE bench_support ${ARGN})
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
endfunction()

foreach(name first_call masked_inputs regret resident_memory scaling shared_core subnormals
             workspace)
  add_benchmark(${name})
endforeach()

add_executable(bench_fit fit/layers.cc fit/main.cc fit/solve.cc)
target_link_libraries(bench_fit PRIVATE bench_support)
target_compile_definitions(bench_fit
  PRIVATE CLIFFLESS_RATES_FOLDER="${PROJECT_SOURCE_DIR}/src/cpu/cost/rates")
set_target_properties(bench_fit PROPERTIES OUTPUT_NAME fit)

set(CLIFFLESS_ONEDNN_ROOT "" CACHE PATH "An OpenMP build of oneDNN 3 to benchmark against")
if(CLIFFLESS_ONEDNN_ROOT)
  find_library(ONEDNN_LIBRARY dnnl PATHS ${CLIFFLESS_ONEDNN_ROOT}/lib
    NO_DEFAULT_PATH NO_CACHE REQUIRED)
  foreach(name onednn onednn_rnn)
    add_benchmark(${name} ${ONEDNN_LIBRARY})
    target_compile_options(bench_${name} PRIVATE -fopenmp)
    # Out of clang-tidy's sight, since it does not find g++'s omp.h.
    set_target_properties(bench_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    target_include_directories(bench_${name} SYSTEM PRIVATE ${CLIFFLESS_ONEDNN_ROOT}/include)
    # oneDNN may need a newer libstdc++ than the compiler's; it brings its own at run time.
    target_link_options(bench_${name} PRIVATE -fopenmp LINKER:--allow-shlib-undefined)
  endforeach()
endif()
