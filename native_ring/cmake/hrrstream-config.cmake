# find_package(hrrstream) gives the target hrrstream::hrrstream.
# `hrrstream config --cmake-dir` prints this directory, for hrrstream_DIR.
if(NOT TARGET hrrstream::hrrstream)
  get_filename_component(_hrrstream_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(hrrstream::hrrstream SHARED IMPORTED)
  set_target_properties(hrrstream::hrrstream PROPERTIES
    IMPORTED_LOCATION "${_hrrstream_root}/lib/libhrrstream.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_hrrstream_root}/include")
  unset(_hrrstream_root)
endif()
