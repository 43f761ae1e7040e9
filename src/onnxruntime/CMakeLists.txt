# The execution provider: a plugin that ONNX Runtime loads, and that links nothing of it.

include(${CMAKE_CURRENT_LIST_DIR}/headers.cmake)
if(NOT CLIFFLESS_ONNXRUNTIME_DIR)
  return()
endif()

file(GLOB provider_sources CONFIGURE_DEPENDS *.cc)
add_library(cliffless_onnxruntime MODULE ${provider_sources})
target_include_directories(cliffless_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(cliffless_onnxruntime SYSTEM PRIVATE ${CLIFFLESS_ONNXRUNTIME_DIR})
target_compile_definitions(cliffless_onnxruntime PRIVATE CLIFFLESS_VERSION="${PROJECT_VERSION}")
target_link_libraries(cliffless_onnxruntime PRIVATE cliffless::cliffless)
target_link_options(cliffless_onnxruntime PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(cliffless_onnxruntime PROPERTIES PREFIX "" OUTPUT_NAME _onnxruntime_provider
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python)
install(TARGETS cliffless_onnxruntime LIBRARY DESTINATION cliffless COMPONENT python EXCLUDE_FROM_ALL)
