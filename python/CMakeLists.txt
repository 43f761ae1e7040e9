find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS binding/*.cc)

# Of jaxlib we read one C header, and link nothing.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE jaxlib_dir
  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(CLIFFLESS_XLA_DIR xla/ffi/api/c_api.h HINTS ${jaxlib_dir}/include
  DOC "The folder that holds xla/ffi/api/c_api.h, as jaxlib/include does")
if(NOT CLIFFLESS_XLA_DIR)
  message(WARNING "jaxlib is not installed, so cliffless.jax is left out")
  list(FILTER binding_sources EXCLUDE REGEX "/binding/jax/")
endif()

nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
if(CLIFFLESS_XLA_DIR)
  target_include_directories(_native SYSTEM PRIVATE ${CLIFFLESS_XLA_DIR})
  set_property(SOURCE binding/module.cc PROPERTY COMPILE_DEFINITIONS CLIFFLESS_WITH_JAX)
endif()
target_include_directories(_native PRIVATE binding ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_native PRIVATE cliffless::cliffless cliffless_cuda cliffless_trace rt)
cliffless_precompile(_native <nanobind/nanobind.h>)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/binding/exports.map)
target_link_options(_native PRIVATE LINKER:--version-script=${exports})
set_property(TARGET _native APPEND PROPERTY LINK_DEPENDS ${exports})

if(TARGET cliffless_onnxruntime)
  add_dependencies(_native cliffless_onnxruntime)
endif()

install(TARGETS _native LIBRARY DESTINATION cliffless COMPONENT python EXCLUDE_FROM_ALL)
include(${PROJECT_SOURCE_DIR}/cmake/notices.cmake)
