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

# Named as the toolkit's own, which is what the library asks for.
file(STRINGS ${NEARATTN_CUDA_INCLUDE_DIR}/cuda.h version REGEX "^#define CUDA_VERSION ")
string(REGEX MATCH "[0-9][0-9]" major "${version}")
add_library(emulated_cublas SHARED libcublas.c)
set_target_properties(emulated_cublas PROPERTIES OUTPUT_NAME cublas SOVERSION ${major})
target_compile_options(emulated_cublas PRIVATE -O2 -fno-sanitize=all)
target_include_directories(emulated_cublas PRIVATE ../c ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(emulated_cublas PRIVATE emulator)
if(EXISTS ${NEARATTN_CUDA_INCLUDE_DIR}/cublas_v2.h)
  target_compile_definitions(emulated_cublas PRIVATE TOOLKIT_HAS_CUBLAS)
endif()

# Compiles device code for the host, for the kernels whose names end in _<word>.
function(add_emulated tier word source)
  set(target emulated_${tier}_${word})
  add_library(${target} MODULE ${source})
  set_source_files_properties(${source} PROPERTIES LANGUAGE CXX)
  set_target_properties(${target} PROPERTIES PREFIX "" CXX_STANDARD 17
                        LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:emulator>)
  target_compile_definitions(${target} PRIVATE NA_EMULATED __CUDA_ARCH__=${tier}0 ${ARGN})
  # Under sanitizers, -O1 takes five times as long to compile.
  target_compile_options(${target} PRIVATE -Og -Wall -Wno-unknown-pragmas -Wno-unused-function
                         -fno-exceptions -fno-sanitize=thread -g1)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE emulator)
endfunction()

# `devices` is the value of NA_EMULATOR_DEVICES.
function(add_emulator_test name devices)
  add_test(NAME emulator_${name} COMMAND ${ARGN})
  set_tests_properties(emulator_${name} PROPERTIES LABELS emulator ENVIRONMENT_MODIFICATION
    "LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR};NA_EMULATOR_DEVICES=set:${devices}")
endfunction()

set(dtypes f32 f16 bf16 f64)
foreach(tier 60 75 80)
  foreach(word IN LISTS dtypes)
    list(FIND dtypes ${word} dtype)
    add_emulated(${tier} ${word} ${PROJECT_SOURCE_DIR}/src/cuda/kernels.cu NA_DTYPE=${dtype})
  endforeach()
  add_emulated(${tier} wrappers ../gpu/wrappers.cu)
  # The emulator does not read the fatbin, so any will do.
  add_emulator_test(wrappers_${tier} ${tier} probe_wrappers ${PROJECT_BINARY_DIR}/na_fatbin_0.fatbin)
endforeach()

add_program(print_traffic print_traffic.c nearattn emulator)
add_dependencies(print_traffic emulated_cublas)
add_emulator_test(traffic 90 print_traffic --lines fused bf16 "size=8x8 kernel=3")
add_emulator_test(far_strides 80 run_large strides cuda)
add_emulator_test(fuzz_random "60 75 80" fuzz_random)

# The planner cuts small problems into one step per block, to fill a GPU. With that turned off, they
# walk whole strips as large ones do.
add_program(run_long_strips "../c/run_cases.c;${PROJECT_SOURCE_DIR}/src/cuda/plan.c" nearattn_static)
target_compile_definitions(run_long_strips PRIVATE NA_FEWEST_BLOCKS=1)
add_emulator_test(long_strips "60 80" run_long_strips --backend cuda --random 192)
add_emulator_test(kept_patterns 80 run_long_strips --backend cuda --dtype "*16" --name "[123]d*")
add_emulator_test(refilled_queue 80 run_long_strips --backend cuda --dtype bf16
                  --case "size=2200 kernel=3 batch=8 dim=4")

if(TARGET cmocka)
  add_emulated(80 faults faults.cu)
  add_program(test_emulator test_emulator.c nearattn emulator cmocka)
  add_program(test_devices test_devices.c nearattn_static emulator cmocka)
  target_link_options(test_devices PRIVATE LINKER:--wrap=na_library_open)
  add_emulator_test(itself 80 test_emulator)
  add_emulator_test(devices 80 test_devices)
  add_emulator_test(bad_input 80 test_bad_input cuda)
  add_emulator_test(cases "60 75 80" test_cases cuda)
endif()

# For scripts/gpu-check, which compiles the probe of the wrappers for the GPU at hand.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/nvcc.txt "${NEARATTN_NVCC}")
