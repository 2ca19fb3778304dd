find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(TIFF 4.3 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(WEBP_LIBRARY webp REQUIRED)
find_library(WEBP_DEMUX_LIBRARY webpdemux REQUIRED)
find_path(STB_INCLUDE_DIR stb/stb_image.h REQUIRED)

# It links the core's shared library, and so can call only the public interface.
tiercel_shared_library(tiercel_vision tiercel_vision vision)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
target_sources(tiercel_vision PRIVATE ${sources})
tiercel_unite_folders(tiercel_vision)
target_include_directories(tiercel_vision PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(tiercel_vision SYSTEM PRIVATE ${STB_INCLUDE_DIR})
target_compile_options(tiercel_vision PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_link_libraries(tiercel_vision PUBLIC tiercel_core_library
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json JPEG::JPEG PNG::PNG TIFF::TIFF ${WEBP_LIBRARY} ${WEBP_DEMUX_LIBRARY})
