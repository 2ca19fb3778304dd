find_package(hwy 1.0 QUIET)
if(NOT hwy_FOUND)
  message(FATAL_ERROR "Highway 1.0 or later was not found: install libhwy-dev, or on Ubuntu 22.04 see docs/install.md")
endif()

tiercel_module(cpu tiercel_plan tiercel_passes tiercel_plugin)
target_link_libraries(tiercel_cpu PRIVATE hwy::hwy)

# Integers wrap around, and nothing reads errno.
target_compile_options(tiercel_cpu PRIVATE -fwrapv -fno-math-errno)
# That leaves AVX-512, AVX2 and the compiler's baseline. The routines keep vectors in arrays, which SVE forbids.
target_compile_definitions(tiercel_cpu PRIVATE
  "HWY_DISABLED_TARGETS=((HWY_AVX3-1)|HWY_SSE4|HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

target_compile_options(tiercel_cpu PRIVATE "$<$<NOT:$<CONFIG:Debug>>:-O2>")
file(GLOB vector_sources CONFIGURE_DEPENDS simd/*.cpp tile/access.cpp tile/index_function.cpp tile/lanes.cpp)
set_source_files_properties(${vector_sources} PROPERTIES COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>")
# The warp's sampling is defined without fused multiply-adds.
set_property(SOURCE simd/warp.cpp APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)
