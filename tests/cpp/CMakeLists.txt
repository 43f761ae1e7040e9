if(CMAKE_CROSSCOMPILING)
  set(CLIFFLESS_GTEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's source, for a cross build")
  set(INSTALL_GTEST OFF)
  add_subdirectory(${CLIFFLESS_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()

# The time goes into the library and into support/, so the tests themselves compile for speed of
# building, and the reference is optimised even in a debug build.
file(GLOB test_sources CONFIGURE_DEPENDS *.cc)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support OBJECT ${support_sources})
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC cliffless::cliffless GTest::gtest)
target_compile_options(test_support PRIVATE -O2)
add_executable(cliffless_tests ${test_sources})
target_link_libraries(cliffless_tests PRIVATE test_support)
target_compile_options(cliffless_tests PRIVATE -O0)
cliffless_precompile(test_support <gtest/gtest.h>)
cliffless_precompile(cliffless_tests <gtest/gtest.h>)
set_source_files_properties(support/settings.cc PROPERTIES
  COMPILE_DEFINITIONS CLIFFLESS_SOURCE_ROOT="${PROJECT_SOURCE_DIR}")

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  cliffless_add_kernels(cliffless_tests wide HWY_AVX2
    CLIFFLESS_VECTOR_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/support/wide_vector.h")
  target_compile_options(cliffless_kernels_wide PRIVATE -O2)
endif()

set_source_files_properties(support/reference.cc support/rnn_reference.cc
  PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)

# A death test runs argv[0] again, so under qemu that must be a script which starts qemu.
set(test_program cliffless_tests)
if(CMAKE_CROSSCOMPILING_EMULATOR MATCHES "qemu")
  set(test_program ${CMAKE_CURRENT_BINARY_DIR}/emulated_tests)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " qemu)
  file(GENERATE OUTPUT ${test_program}
    CONTENT "#!/bin/sh\nexec ${qemu} -0 \"$0\" '$<TARGET_FILE:cliffless_tests>' \"$@\"\n"
    FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endif()

# A few processes of like length, so that `ctest -j` keeps the cores busy.
function(add_test_process name)
  list(JOIN ARGN ":" filter)
  add_test(NAME ${name} COMMAND ${test_program} --gtest_filter=${filter})
  set(taken_tests ${taken_tests} ${ARGN} PARENT_SCOPE)
endfunction()

add_test_process(edge_even EdgeEvenRows.*)
add_test_process(edge_odd EdgeOddRows.*)
add_test_process(sweep_even SweepEvenRows.*)
add_test_process(sweep_odd SweepOddRows.*)
add_test_process(shape_files ShapeFiles.*)
add_test_process(random_problems RandomProblems.*)
add_test_process(random_families RandomWinograd.* RandomBands.*)
add_test_process(numerics LongSums.* NonFinite.* ReceptiveField.* Subnormals.*)
add_test_process(rnn Rnn*)
add_test_process(threads ThreadPool.* SameBits.* Callers.* FloatMode.*)
# Whatever the others leave, so that no new test is forgotten.
list(JOIN taken_tests ":" taken_filter)
add_test_process(rest -${taken_filter})
