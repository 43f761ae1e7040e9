find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS binding/*.cc)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
target_include_directories(_native PRIVATE binding ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_native PRIVATE cliffless::cliffless cliffless_cuda cliffless_trace)
cliffless_precompile(_native <nanobind/nanobind.h>)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/binding/exports.map)
target_link_options(_native PRIVATE LINKER:--version-script=${exports})
set_property(TARGET _native APPEND PROPERTY LINK_DEPENDS ${exports})

if(TARGET cliffless_onnxruntime)
  add_dependencies(_native cliffless_onnxruntime)
endif()

install(TARGETS _native LIBRARY DESTINATION cliffless COMPONENT python EXCLUDE_FROM_ALL)
include(${PROJECT_SOURCE_DIR}/cmake/notices.cmake)
