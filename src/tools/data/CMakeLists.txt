find_package(PkgConfig REQUIRED)
pkg_check_modules(data_formats REQUIRED IMPORTED_TARGET libzip yaml-cpp)
kiln_layer(data PkgConfig::data_formats)
target_link_libraries(kiln_compiler PRIVATE PkgConfig::data_formats)

# GraphicsMagick is loaded with the first picture (decode.cc), so only its header is needed here.
find_path(KILN_MAGICK_INCLUDE magick/api.h PATH_SUFFIXES GraphicsMagick REQUIRED)
target_include_directories(kiln_data SYSTEM PRIVATE ${KILN_MAGICK_INCLUDE})
