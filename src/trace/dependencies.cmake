# The headers of RapidJSON and protozero, and zlib: the system's, else a download that is pinned by its hash.
# A system's libz.so.1 is among the libraries that a manylinux wheel may link.

include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/download.cmake)

find_path(CLIFFLESS_RAPIDJSON_DIR rapidjson/reader.h DOC "The folder that holds rapidjson/reader.h")
if(NOT CLIFFLESS_RAPIDJSON_DIR)
  cliffless_download(rapidjson rapidjson-dev
    https://github.com/Tencent/rapidjson/archive/refs/tags/v1.1.0.tar.gz
    bf7ced29704a1e696fbccf2a2b4ea068e7774fa37f6d7dd4039d0787f8bed98e)
  set(CLIFFLESS_RAPIDJSON_DIR ${rapidjson_SOURCE_DIR}/include)
endif()

find_path(CLIFFLESS_PROTOZERO_DIR protozero/pbf_reader.hpp
  DOC "The folder that holds protozero/pbf_reader.hpp")
if(NOT CLIFFLESS_PROTOZERO_DIR)
  cliffless_download(protozero libprotozero-dev
    https://github.com/mapbox/protozero/archive/refs/tags/v1.7.1.tar.gz
    27e0017d5b3ba06d646a3ec6391d5ccc8500db821be480aefd2e4ddc3de5ff99)
  set(CLIFFLESS_PROTOZERO_DIR ${protozero_SOURCE_DIR}/include)
endif()

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  cliffless_download(zlib zlib1g-dev
    https://github.com/madler/zlib/releases/download/v1.3.1/zlib-1.3.1.tar.gz
    9a93b2b7dfdac77ceba5a558a580e74667dd6fede4585b91eefb60f03b72df23)
  enable_language(C)
  set(inflate_sources adler32.c crc32.c inffast.c inflate.c inftrees.c zutil.c)
  list(TRANSFORM inflate_sources PREPEND ${zlib_SOURCE_DIR}/)
  add_library(cliffless_inflate STATIC ${inflate_sources})
  target_include_directories(cliffless_inflate SYSTEM PUBLIC ${zlib_SOURCE_DIR})
  target_compile_options(cliffless_inflate PRIVATE -w)
  add_library(ZLIB::ZLIB ALIAS cliffless_inflate)
endif()
