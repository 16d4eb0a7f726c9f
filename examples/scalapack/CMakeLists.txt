cmake_minimum_required(VERSION 3.16)
project(threshold CXX)

find_package(shale 0.1 REQUIRED)
find_library(SCALAPACK NAMES scalapack scalapack-openmpi scalapack-mpich)

add_executable(threshold threshold.cpp)
target_compile_features(threshold PRIVATE cxx_std_17)
target_link_libraries(threshold PRIVATE shale::shale ${SCALAPACK})
