# The SIMD sources compile once per instruction set. Highway marks each function with its target, so
# no -m flag is given and shared inline code stays runnable everywhere. Only its headers are used.

include(${CMAKE_CURRENT_LIST_DIR}/download.cmake)

# Sets `result` to the version of the Highway in `folder`, or to "" if it states none.
function(cliffless_highway_version folder result)
  set(defines "")
  foreach(header highway.h base.h)  # Later releases state it in the second.
    if(EXISTS "${folder}/hwy/${header}")
      file(STRINGS "${folder}/hwy/${header}" lines REGEX "^#define HWY_(MAJOR|MINOR|PATCH) ")
      string(APPEND defines "${lines};")
    endif()
  endforeach()
  set(${result} "" PARENT_SCOPE)
  if(defines MATCHES "MAJOR +([0-9]+).*MINOR +([0-9]+).*PATCH +([0-9]+)")
    set(${result} ${CMAKE_MATCH_1}.${CMAKE_MATCH_2}.${CMAKE_MATCH_3} PARENT_SCOPE)
  endif()
endfunction()

find_path(CLIFFLESS_HIGHWAY_DIR hwy/highway.h DOC "The folder that holds hwy/highway.h")
cliffless_highway_version("${CLIFFLESS_HIGHWAY_DIR}" cliffless_highway_found)
if("${cliffless_highway_found}" VERSION_LESS 1.0.3)
  if(CLIFFLESS_HIGHWAY_DIR)
    message(STATUS "The Highway in ${CLIFFLESS_HIGHWAY_DIR} is older than 1.0.3")
  endif()
  cliffless_download(highway libhwy-dev
    https://github.com/google/highway/archive/refs/tags/1.0.3.tar.gz
    566fc77315878473d9a6bd815f7de78c73734acdcb745c3dde8579560ac5440e)
  set(CLIFFLESS_HIGHWAY_DIR ${highway_SOURCE_DIR})
endif()

# Adds cliffless::kernels::<name>::table() to `owner`. Further arguments are compile definitions.
function(cliffless_add_kernels owner name highway_target)
  set(objects cliffless_kernels_${name})
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cpu/kernels/simd/*.cc)
  add_library(${objects} OBJECT ${sources})
  target_include_directories(${objects} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${objects} SYSTEM PRIVATE ${CLIFFLESS_HIGHWAY_DIR})
  target_compile_definitions(${objects} PRIVATE CLIFFLESS_TARGET=${name} HWY_COMPILE_ONLY_STATIC
    HWY_BASELINE_TARGETS=${highway_target} HWY_DISABLE_PCLMUL_AES ${ARGN})
  # Fusing only where the source says so keeps every tile shape on the same bits.
  target_compile_options(${objects} PRIVATE -ffp-contract=off -Wno-psabi
    $<$<CONFIG:Release>:-O2>
    $<$<CXX_COMPILER_ID:GNU>:-fno-tree-vectorize -fno-tree-loop-distribute-patterns>)
  cliffless_precompile(${objects} <hwy/highway.h>)
  # Highway silences these false alarms about intrinsics, but a precompiled header forgets that.
  target_compile_options(${objects} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
  target_sources(${owner} PRIVATE $<TARGET_OBJECTS:${objects}>)
endfunction()
