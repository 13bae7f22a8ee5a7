# ONNX Runtime is loaded from lib/ when a face must be found. tandem_vision takes its header, and nothing links it.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
# By the name that is loaded: the package has copies for links, and any other name would be installed beside it.
find_library(ONNXRUNTIME_LIBRARY libonnxruntime.so.1 REQUIRED)
target_include_directories(tandem_vision SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})

file(REAL_PATH ${ONNXRUNTIME_LIBRARY} onnxruntime_file)
add_library(onnxruntime SHARED IMPORTED GLOBAL)
set_target_properties(onnxruntime PROPERTIES IMPORTED_LOCATION ${onnxruntime_file} IMPORTED_SONAME libonnxruntime.so.1)
file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(CREATE_LINK ${onnxruntime_file} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libonnxruntime.so.1 SYMBOLIC)
