# The trace reader stays out of the kernel library, which thus needs none of its dependencies.

include(dependencies.cmake)

file(GLOB trace_sources CONFIGURE_DEPENDS *.cc)
add_library(cliffless_trace STATIC ${trace_sources})
target_include_directories(cliffless_trace PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_include_directories(cliffless_trace SYSTEM PRIVATE ${CLIFFLESS_RAPIDJSON_DIR}
                                                       ${CLIFFLESS_PROTOZERO_DIR})
target_link_libraries(cliffless_trace PRIVATE ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_compile_options(cliffless_trace PRIVATE $<$<CONFIG:Release>:-O2>)
