find_package(GTest CONFIG REQUIRED)
find_package(httplib CONFIG REQUIRED)
find_package(PNG REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(tandem_test_support STATIC ${support_sources})
target_include_directories(tandem_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(tandem_test_support PRIVATE TANDEM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(tandem_test_support PUBLIC tandem_graph GTest::gmock GTest::gtest_main)

# The random weights of tests/data are made beside their listings. It takes a moment, and rewrites only what differs.
find_program(TANDEM_TEST_PYTHON python3 REQUIRED DOC "A Python with NumPy and pytest")
add_custom_target(tandem_test_weights ${TANDEM_TEST_PYTHON} -E -s -B ${CMAKE_CURRENT_SOURCE_DIR}/cli/random_weights.py)
add_dependencies(tandem_test_support tandem_test_weights)

# tandem_test(FOLDER library...) makes `FOLDER_test` from the sources of tests/FOLDER.
function(tandem_test folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE tandem_test_support ${ARGN})
  add_dependencies(${folder}_test tandem_backends)
  # Optimising the tests' own code doubles the build and saves nothing.
  target_compile_options(${folder}_test PRIVATE -O1)
  gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES LABELS ${folder} TIMEOUT 900 ENVIRONMENT OMP_WAIT_POLICY=passive)
  # That one links this machine's cuDNN, and has no use for a GPU.
  if(NOT folder STREQUAL "cudnn")
    install(TARGETS ${folder}_test RUNTIME_DEPENDENCY_SET test_libraries COMPONENT tests EXCLUDE_FROM_ALL)
  endif()
endfunction()

include(GoogleTest)
tandem_test(base)
tandem_test(formats tandem_hub httplib::httplib PNG::PNG)
tandem_test(request tandem_request)
tandem_test(fuzz tandem_text tandem_plan)
tandem_test(graph tandem_families)
tandem_test(vision tandem_vision)
tandem_test(backend tandem_backend)
# The cache of tuned kernels needs no CUDA, so it is tested in every build.
target_sources(backend_test PRIVATE ${PROJECT_SOURCE_DIR}/src/backend/cuda/selection/tuning_cache.cpp)
tandem_test(weights tandem_weights httplib::httplib)
tandem_test(pipeline tandem_pipeline tandem_formats)
tandem_test(models tandem_families tandem_runtime)
tandem_test(plan tandem_plan tandem_families)
tandem_test(runtime tandem_runtime tandem_families tandem_cpu_devices)
tandem_test(engine tandem_engine tandem_cpu_devices)
tandem_test(jobs tandem_jobs)
tandem_test(cluster tandem_cluster)
tandem_test(server tandem_server)

add_library(tandem-faulty MODULE faulty/faulty_backend.cpp)
target_link_libraries(tandem-faulty PRIVATE tandem_cpu_devices)
if(TANDEM_CUDA)
  tandem_test(cudnn tandem_cudnn tandem_plan tandem_families)
  add_library(tandem-illegal-address MODULE faulty/illegal_address.cu)
  target_link_libraries(tandem-illegal-address PRIVATE tandem_backend)
  set_target_properties(tandem-illegal-address PROPERTIES CUDA_STANDARD 20)
endif()
