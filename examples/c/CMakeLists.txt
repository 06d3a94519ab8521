# cmake -B build -DCMAKE_PREFIX_PATH=<where nearattn is installed> && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(denoise C)

find_package(nearattn REQUIRED)
add_executable(denoise denoise.c)
target_link_libraries(denoise PRIVATE nearattn::nearattn)
