find_package(CUDAToolkit 13 REQUIRED)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} /usr/include /usr/include/x86_64-linux-gnu REQUIRED)
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} /usr/lib64 /usr/lib/x86_64-linux-gnu REQUIRED)
list(TRANSFORM CMAKE_PREFIX_PATH APPEND "/lib/python3*/site-packages/include" OUTPUT_VARIABLE include_patterns)
file(GLOB wheel_includes ${include_patterns})
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h PATHS ${wheel_includes} REQUIRED)

# A distribution keeps cuDNN's headers beside its C library's, which must not shadow the pinned toolchain's.
file(GLOB cudnn_headers ${CUDNN_INCLUDE_DIR}/cudnn*.h)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/cudnn)
foreach(header IN LISTS cudnn_headers)
  cmake_path(GET header FILENAME name)
  file(CREATE_LINK ${header} ${CMAKE_CURRENT_BINARY_DIR}/cudnn/${name} SYMBOLIC)
endforeach()

# It needs no driver, so a test can ask it about cards that are not there.
add_library(tandem_cudnn STATIC libraries/cudnn_graphs.cpp)
target_include_directories(tandem_cudnn SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})
target_include_directories(tandem_cudnn SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/cudnn)
target_compile_definitions(tandem_cudnn PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_link_libraries(tandem_cudnn PUBLIC tandem_backend CUDA::cudart_static ${CUDNN_LIBRARY})
# These headers are most of the build's time, and the code only runs while a plan is compiled.
target_compile_options(tandem_cudnn PRIVATE -O0)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
list(FILTER sources EXCLUDE REGEX "/cudnn_graphs.cpp$")
add_library(tandem_cuda MODULE ${sources})
target_compile_options(tandem_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
target_link_libraries(tandem_cuda PRIVATE tandem_cudnn CUDA::cuda_driver CUDA::cublasLt)
set_target_properties(tandem_cuda PROPERTIES OUTPUT_NAME tandem-cuda CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
# Hopper's own instructions are in no other card, so they need a target that is for it alone.
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90(-real)?$" "90a-real" OUTPUT_VARIABLE architectures)
# So does RTX 50's block-scaled fp8, for its family.
list(TRANSFORM architectures REPLACE "^120$" "120f")
list(TRANSFORM architectures REPLACE "^120-real$" "120f-real")
set_target_properties(tandem_cuda PROPERTIES CUDA_ARCHITECTURES "${architectures}")
