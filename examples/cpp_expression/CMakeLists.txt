cmake_minimum_required(VERSION 3.20)
project(softmax LANGUAGES CXX)

find_package(Tilewright 0.1 REQUIRED)
add_executable(softmax softmax.cpp)
target_link_libraries(softmax PRIVATE Tilewright::atvoss)
