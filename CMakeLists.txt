cmake_minimum_required(VERSION 3.28)
project(tandem VERSION 0.2.0 LANGUAGES CXX)

option(TANDEM_CUDA "Build the CUDA back end" OFF)
option(TANDEM_TESTS "Build the tests" ON)
option(TANDEM_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build tree has the installed layout, so the program finds its back ends and data in one way.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/tandem)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/miniature/model ${PROJECT_BINARY_DIR}/share/tandem/miniature SYMBOLIC)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
if(TANDEM_WERROR)
  set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
endif()

if(TANDEM_CUDA)
  enable_language(CUDA)
endif()

include(cmake/layers.cmake)
add_subdirectory(src)
add_subdirectory(python)

if(TANDEM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/install.cmake)
