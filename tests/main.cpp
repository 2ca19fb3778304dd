#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <string_view>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  // The C++ tests skip only for want of a GPU. Those that need just NVRTC fail without it.
  const char* required = std::getenv("TIERCEL_REQUIRE");  // NOLINT(concurrency-mt-unsafe)
  const int skipped = testing::UnitTest::GetInstance()->skipped_test_count();
  if (required == nullptr || std::string_view(required) != "gpu" || skipped == 0) return status;
  std::cerr << "TIERCEL_REQUIRE is gpu, but " << skipped << " tests were skipped\n";
  return EXIT_FAILURE;
}
