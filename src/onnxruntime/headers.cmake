# Sets CLIFFLESS_ONNXRUNTIME_DIR to a folder with ONNX Runtime's two C headers. Its wheels lack
# them, so unless they are installed they come from conda-forge's package, pinned by its hash. They
# are the same for every processor.

find_path(CLIFFLESS_ONNXRUNTIME_DIR onnxruntime_ep_c_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session
  DOC "The folder that holds onnxruntime_ep_c_api.h, of ONNX Runtime 1.23 or later")
if(CLIFFLESS_ONNXRUNTIME_DIR)
  return()
endif()

set(package onnxruntime-cpp-1.24.2-hc421db2_0_cpu)
set(folder ${CMAKE_CURRENT_BINARY_DIR}/download)
set(headers ${folder}/include/onnxruntime/core/session)
if(NOT EXISTS ${headers}/onnxruntime_ep_c_api.h)
  set(archive ${folder}/${package}.conda)
  file(DOWNLOAD https://conda.anaconda.org/conda-forge/linux-64/${package}.conda ${archive}
       STATUS status INACTIVITY_TIMEOUT 60)
  list(POP_FRONT status code)
  if(NOT code EQUAL 0)
    message(WARNING "ONNX Runtime's headers could not be downloaded (${status}), so "
                    "cliffless.onnxruntime is left out. CLIFFLESS_ONNXRUNTIME_DIR can name them.")
    return()
  endif()
  file(SHA256 ${archive} hash)
  if(NOT hash STREQUAL b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c)
    message(FATAL_ERROR "${archive} is not the package that was pinned: its SHA-256 is ${hash}")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder})
  file(ARCHIVE_EXTRACT INPUT ${folder}/pkg-${package}.tar.zst DESTINATION ${folder}
       PATTERNS include/onnxruntime/core/session)
  file(REMOVE ${archive} ${folder}/pkg-${package}.tar.zst)
endif()
set(CLIFFLESS_ONNXRUNTIME_DIR ${headers})
