# Plans and launches. The kernels go in as text, which NVRTC compiles on the user's machine.

file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
set(texts "")
foreach(path IN LISTS kernel_files)
  file(READ ${path} text)
  cmake_path(GET path FILENAME name)
  string(APPEND texts "{\"${name}\", R\"cuda(${text})cuda\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/cuda_sources.inc CONTENT "@texts@" @ONLY)

add_library(cliffless_cuda STATIC driver.cc plans.cc)
target_include_directories(cliffless_cuda PUBLIC .. ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(cliffless_cuda PUBLIC cliffless::cliffless ${CMAKE_DL_LIBS})
