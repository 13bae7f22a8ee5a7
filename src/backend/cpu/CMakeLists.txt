find_package(dnnl CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Static first, so that tests can derive faulty devices from the real one.
add_library(tandem_cpu_devices STATIC cpu_backend.cpp cpu_device.cpp cpu_stream.cpp elementwise.cpp matmul.cpp
                                      norms.cpp openmp.cpp)
target_link_libraries(tandem_cpu_devices PUBLIC tandem_backend PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX)
target_compile_options(tandem_cpu_devices PRIVATE -O3)

add_library(tandem_cpu MODULE entry.cpp)
target_link_libraries(tandem_cpu PRIVATE tandem_cpu_devices)
set_target_properties(tandem_cpu PROPERTIES OUTPUT_NAME tandem-cpu)
