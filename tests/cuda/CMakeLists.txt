add_library(mock_cuda SHARED mock_driver.cc)
target_link_libraries(mock_cuda PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default)
