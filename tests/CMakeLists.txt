find_package(GTest REQUIRED)
add_library(tiercel_test_main STATIC main.cpp)
target_link_libraries(tiercel_test_main PUBLIC GTest::gtest)

tiercel_add_folders(support core ir onnx passes plan cpu backends engine languages)
if(TIERCEL_WITH_CUDA)
  tiercel_add_folders(cuda)
endif()
