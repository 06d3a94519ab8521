add_library(harness STATIC c/backend.c c/case.c c/case_list.c c/describe.c c/harness.c c/numbers.c
                           c/random_case.c c/reference.c c/trial.c)
target_include_directories(harness PUBLIC c)
target_link_libraries(harness PUBLIC nearattn ${system_libraries})

add_executable(run_cases c/run_cases.c)
target_link_libraries(run_cases PRIVATE harness)

set(emulator_tiers 60 75 80)
if(NEARATTN_HAS_CUDA)
  add_subdirectory(emulator)
endif()

add_executable(probe_wrappers gpu/probe_wrappers.c)
target_link_libraries(probe_wrappers PRIVATE harness)
