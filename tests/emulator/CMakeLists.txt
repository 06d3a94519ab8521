# A stand-in libcuda.so.1. With this folder on LD_LIBRARY_PATH, the unchanged library runs on it.
enable_language(CXX)

# The emulator checks addresses itself, and its fibers would confuse the sanitizers.
add_library(emulator SHARED libcuda.c threads.c fiber.c memory.c instructions.c traffic.c
                            ../c/numbers.c)
set_target_properties(emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_compile_options(emulator PRIVATE -O2 -fno-sanitize=all -fno-semantic-interposition)
target_compile_definitions(emulator PRIVATE MODULE_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
target_include_directories(emulator PUBLIC . PRIVATE ../c ${PROJECT_SOURCE_DIR}/include)
target_include_directories(emulator SYSTEM PUBLIC ${NEARATTN_CUDA_INCLUDE_DIR})
target_link_libraries(emulator PRIVATE ${system_libraries})

# Compiles device code for the host, for the kernels whose names end in _<word>.
function(add_emulated tier word source)
  set(target emulated_${tier}_${word})
  add_library(${target} MODULE ${source})
  set_source_files_properties(${source} PROPERTIES LANGUAGE CXX)
  set_target_properties(${target} PROPERTIES PREFIX "" CXX_STANDARD 17
                        LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:emulator>)
  target_compile_definitions(${target} PRIVATE NA_EMULATED __CUDA_ARCH__=${tier}0 ${ARGN})
  target_compile_options(${target} PRIVATE -O1 -Wall -Wno-unknown-pragmas -Wno-unused-function
                         -fno-exceptions -fno-sanitize=thread -g1)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE emulator)
endfunction()

set(dtypes f32 f16 bf16 f64)
foreach(tier IN LISTS emulator_tiers)
  foreach(word IN LISTS dtypes)
    list(FIND dtypes ${word} dtype)
    if(EXISTS ${PROJECT_SOURCE_DIR}/src/cuda/kernels.cu)
    add_emulated(${tier} ${word} ${PROJECT_SOURCE_DIR}/src/cuda/kernels.cu NA_DTYPE=${dtype})
    endif()
  endforeach()
endforeach()

add_executable(print_traffic print_traffic.c)
target_link_libraries(print_traffic PRIVATE harness emulator)

foreach(tier IN LISTS emulator_tiers)
  add_emulated(${tier} wrappers ../gpu/wrappers.cu)
endforeach()
add_emulated(80 faults faults.cu)
