execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native NB_STATIC NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_native PRIVATE hrrs_analysis hrrs_importing $<TARGET_NAME_IF_EXISTS:hrrs_columns>
                                      $<TARGET_NAME_IF_EXISTS:hrrs_drain>)
install(TARGETS _native LIBRARY DESTINATION hrrstream)
