file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(hrrs_importing STATIC ${sources})
target_link_libraries(hrrs_importing PUBLIC hrrs_columns)
