#pragma once

#include <string>
#include <vector>

namespace tiercel::detail {

struct Finding {
  std::string component;
  bool found = false;
  std::string detail;  ///< What was found, or why not and what to do.
};

/// The driver, each GPU and each of NVIDIA's libraries.
std::vector<Finding> check_cuda();

}  // namespace tiercel::detail
