# For a dependency that the system lacks, or has in too old a version.

include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()

# Sets <name>_SOURCE_DIR. The archive's own build is not run: SOURCE_SUBDIR names no folder.
macro(cliffless_download name package url sha256)
  message(STATUS "No suitable ${name} is installed (Debian: ${package}), so it is downloaded")
  FetchContent_Declare(${name} URL ${url} URL_HASH SHA256=${sha256} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
endmacro()
