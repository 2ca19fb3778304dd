find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

# It links the core's shared library, and so can call only the public interface.
tiercel_shared_library(tiercel_vision tiercel_vision vision)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
target_sources(tiercel_vision PRIVATE ${sources})
tiercel_unite_folders(tiercel_vision)
target_include_directories(tiercel_vision PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(tiercel_vision PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_link_libraries(tiercel_vision PUBLIC tiercel_core_library PRIVATE fmt::fmt JPEG::JPEG PNG::PNG)
