# The wheel ships the licence of all the code that is compiled into the extension, taken from that
# code's own files: its source tree, Debian's package or another distribution's.

set(notices_dir ${CMAKE_CURRENT_BINARY_DIR}/third-party-licences)
file(REMOVE_RECURSE ${notices_dir})

# Further arguments are globs. The first file that one finds becomes <name>.txt.
function(cliffless_add_notice name)
  foreach(pattern IN LISTS ARGN)
    file(GLOB found "${pattern}")
    if(NOT found)
      continue()
    endif()
    list(GET found 0 source)
    file(READ "${source}" text)
    if(source MATCHES "\\.h$")  # The licence is its first comment.
      string(REGEX REPLACE "\\*/.*" "*/\n" text "${text}")
    endif()
    # Debian's packaging has a licence of its own, and is no part of the code.
    string(REGEX REPLACE "\nFiles: debian/[^\n]*(\n[^\n]+)*" "" text "${text}")
    file(WRITE ${notices_dir}/${name}.txt "${text}")
    return()
  endforeach()
  message(WARNING "The licence of ${name} was not found; add it to the wheel before publishing it")
endfunction()

cliffless_add_notice(highway
  ${CLIFFLESS_HIGHWAY_DIR}/LICENSE
  ${CLIFFLESS_HIGHWAY_DIR}/../share/doc/libhwy-dev/copyright
  ${CLIFFLESS_HIGHWAY_DIR}/../share/licenses/highway/LICENSE)

get_directory_property(rapidjson_dir DIRECTORY ${PROJECT_SOURCE_DIR}/src/trace
                       DEFINITION CLIFFLESS_RAPIDJSON_DIR)
cliffless_add_notice(rapidjson
  ${rapidjson_dir}/../license.txt
  ${rapidjson_dir}/../share/doc/rapidjson-dev/copyright
  ${rapidjson_dir}/../share/licenses/rapidjson*/[Ll][Ii][Cc]*)

get_directory_property(protozero_dir DIRECTORY ${PROJECT_SOURCE_DIR}/src/trace
                       DEFINITION CLIFFLESS_PROTOZERO_DIR)
cliffless_add_notice(protozero
  ${protozero_dir}/../LICENSE.md
  ${protozero_dir}/../share/doc/libprotozero-dev/copyright
  ${protozero_dir}/../share/licenses/protozero*/LICENSE.md)

cliffless_add_notice(nanobind ${NB_DIR}/LICENSE ${NB_DIR}-*.dist-info/licenses/LICENSE)
cliffless_add_notice(robin_map ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h)  # Inside nanobind.

if(TARGET cliffless_inflate)  # Otherwise zlib is the system's shared library.
  FetchContent_GetProperties(zlib)
  cliffless_add_notice(zlib ${zlib_SOURCE_DIR}/LICENSE)
endif()

install(DIRECTORY ${notices_dir} DESTINATION cliffless COMPONENT python EXCLUDE_FROM_ALL)
