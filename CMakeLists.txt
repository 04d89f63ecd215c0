cmake_minimum_required(VERSION 3.25)
project(graphweld VERSION 1.0.0 LANGUAGES C CXX)

option(GRAPHWELD_TESTS "Build the tests and benchmarks" ON)
option(GRAPHWELD_ONE_TARGET "Build kernels for one SIMD target only (AVX2 on x86)" OFF)
option(GRAPHWELD_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_package(Threads REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

include(scripts/cmake/Targets.cmake)

add_subdirectory(lib)
add_subdirectory(app)
include(scripts/cmake/Packaging.cmake)
if(GRAPHWELD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
