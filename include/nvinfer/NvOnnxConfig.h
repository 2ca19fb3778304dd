#pragma once

#include "NvInfer.h"

namespace nvonnxparser {

/// A record of settings that programs implement for themselves. The parser does not read it.
class IOnnxConfig {
 public:
  using Verbosity = int32_t;

  virtual ~IOnnxConfig() noexcept = default;
  virtual void setModelDtype(nvinfer1::DataType type) = 0;
  virtual nvinfer1::DataType getModelDtype() const = 0;
  virtual const char* getModelFileName() const = 0;
  virtual void setModelFileName(const char* path) = 0;
  virtual Verbosity getVerbosityLevel() const = 0;
  virtual void addVerbosity() = 0;
  virtual void reduceVerbosity() = 0;
  virtual void setVerbosityLevel(Verbosity level) = 0;
  virtual const char* getTextFileName() const = 0;
  virtual void setTextFileName(const char* path) = 0;
  virtual const char* getFullTextFileName() const = 0;
  virtual void setFullTextFileName(const char* path) = 0;
  virtual bool getPrintLayerInfo() const = 0;
  virtual void setPrintLayerInfo(bool prints) = 0;
#if NV_TENSORRT_MAJOR == 8
  virtual void destroy() { delete this; }
#endif
};

}  // namespace nvonnxparser
