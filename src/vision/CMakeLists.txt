find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

tiercel_module(vision tiercel_engine)
target_link_libraries(tiercel_vision PRIVATE JPEG::JPEG PNG::PNG)
target_sources(tiercel PRIVATE $<TARGET_OBJECTS:tiercel_vision>)
target_link_libraries(tiercel PRIVATE JPEG::JPEG PNG::PNG)
