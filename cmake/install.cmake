# What `cmake --install` lays out: the program, its back ends, the miniature, and the libraries that they need.
# The C library and NVIDIA's libraries belong to the machine that runs the program, and are left out.
set(programs tandem tandem_cpu)
if(TANDEM_CUDA)
  list(APPEND programs tandem_cuda)
  cmake_path(GET CUDA_cublasLt_LIBRARY PARENT_PATH toolkit_libraries)
  set_property(TARGET tandem_cuda APPEND PROPERTY INSTALL_RPATH ${toolkit_libraries})
endif()
# Otherwise CMake pads the build's search path with empty entries, which load libraries from the working directory.
set_target_properties(${programs} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS ${programs} RUNTIME_DEPENDENCY_SET libraries RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(IMPORTED_RUNTIME_ARTIFACTS onnxruntime RUNTIME_DEPENDENCY_SET libraries LIBRARY DESTINATION lib)
install(DIRECTORY miniature/model/ DESTINATION share/tandem/miniature)
install(DIRECTORY comfyui DESTINATION share/tandem PATTERN __pycache__ EXCLUDE)
install(FILES LICENSE packaging/tandem.service DESTINATION share/tandem)

# The wheel is that tree with this added.
set_target_properties(tandem_python PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS tandem_python COMPONENT python EXCLUDE_FROM_ALL LIBRARY DESTINATION lib)

install(CODE "if(POLICY CMP0207)\n  cmake_policy(SET CMP0207 NEW)\nendif()" ALL_COMPONENTS)
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib OUTPUT_VARIABLE library_folders)
set(dependency_rules
  DESTINATION lib
  DIRECTORIES ${library_folders}
  PRE_EXCLUDE_REGEXES
    "^ld-linux" "^lib(c|dl|m|mvec|pthread|resolv|rt|util)\\.so"
    "^lib(cublas|cuda|cudnn|nvidia|nvJitLink|nvrtc)")
install(RUNTIME_DEPENDENCY_SET libraries ${dependency_rules})
if(TANDEM_TESTS)
  install(RUNTIME_DEPENDENCY_SET test_libraries COMPONENT tests EXCLUDE_FROM_ALL ${dependency_rules})
endif()
