set(HRRS_TEST_SECONDS 180 CACHE STRING "How long one scenario may take")

if(HRRS_TESTS)
  # Producer and drain in one program, with the hooks of shared/system.hpp.
  add_executable(ring_tests harness.cpp lanes_test.cpp order_test.cpp recovery_test.cpp
                            ${HRRS_PRODUCER_SOURCES} ${HRRS_DRAIN_SOURCES}
                            ../columns/table.cpp ../columns/utf8.cpp)
  target_compile_definitions(ring_tests PRIVATE HRRS_TEST_HOOKS)
  target_link_libraries(ring_tests PRIVATE Threads::Threads)

  # Each scenario gets a process of its own, as the producer's state is one a process.
  file(GLOB scenario_files *_test.cpp)
  foreach(file ${scenario_files})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(STRINGS ${file} lines REGEX "^SCENARIO")
    string(REGEX MATCHALL "SCENARIO\\([a-z_0-9]+" scenarios "${lines}")
    list(TRANSFORM scenarios REPLACE "SCENARIO\\(" "")
    foreach(scenario ${scenarios})
      add_test(NAME ${scenario} COMMAND ring_tests ${scenario})
      set_tests_properties(${scenario} PROPERTIES TIMEOUT ${HRRS_TEST_SECONDS})
    endforeach()
  endforeach()
endif()

if(HRRS_FUZZ)
  foreach(target fuzz_frame fuzz_import fuzz_ring)
    add_executable(${target} ${target}.cpp)
    target_link_libraries(${target} PRIVATE hrrs_drain hrrs_importing)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
