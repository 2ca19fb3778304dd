// The layer API is left out. Its names are here so that a program that uses one is told so by the compiler.
#pragma once

#include "tiercel_nvinfer/types.h"

#define TIERCEL_NO_LAYER_API \
  "Tiercel leaves out TensorRT's layer API: export the network to ONNX and parse that, or use tiercel::Network"

#define TIERCEL_LEFT_OUT(Result, method)                      \
  template <bool kIsSupported = false, typename... Arguments> \
  Result* method(const Arguments&...) {                       \
    static_assert(kIsSupported, TIERCEL_NO_LAYER_API);        \
    return nullptr;                                           \
  }

namespace nvinfer1 {

class ITensor;

namespace plugin {}

class Weights {
 public:
  DataType type;
  const void* values;
  int64_t count;
};

enum class LayerType : int32_t {
  kCONVOLUTION,
  kCAST,
  kACTIVATION,
  kPOOLING,
  kLRN,
  kSCALE,
  kSOFTMAX,
  kDECONVOLUTION,
  kCONCATENATION,
  kELEMENTWISE,
  kPLUGIN,
  kUNARY,
  kPADDING,
  kSHUFFLE,
  kREDUCE,
  kTOPK,
  kGATHER,
  kMATRIX_MULTIPLY,
  kCONSTANT,
  kIDENTITY,
  kSLICE,
  kSHAPE,
  kRESIZE,
  kNORMALIZATION
};
enum class ActivationType : int32_t { kRELU, kSIGMOID, kTANH, kLEAKY_RELU };
enum class PoolingType : int32_t { kMAX, kAVERAGE };
enum class ElementWiseOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kSUB, kDIV, kPOW };

/// There never is one. Programs that parse ONNX often have a helper that walks the layers for int8, and that compiles.
class ILayer {
 public:
  LayerType getType() const noexcept { return LayerType::kIDENTITY; }
  const char* getName() const noexcept { return ""; }
  int32_t getNbInputs() const noexcept { return 0; }
  int32_t getNbOutputs() const noexcept { return 0; }
  ITensor* getInput(int32_t /*index*/) const noexcept { return nullptr; }
  ITensor* getOutput(int32_t /*index*/) const noexcept { return nullptr; }

  TIERCEL_LEFT_OUT(void, setName)
  TIERCEL_LEFT_OUT(void, setPrecision)
  TIERCEL_LEFT_OUT(void, setOutputType)
};

using IActivationLayer = ILayer;
using ICastLayer = ILayer;
using IConcatenationLayer = ILayer;
using IConstantLayer = ILayer;
using IConvolutionLayer = ILayer;
using IDeconvolutionLayer = ILayer;
using IElementWiseLayer = ILayer;
using IFullyConnectedLayer = ILayer;
using IGatherLayer = ILayer;
using IIdentityLayer = ILayer;
using IMatrixMultiplyLayer = ILayer;
using IPaddingLayer = ILayer;
using IPluginV2Layer = ILayer;
using IPoolingLayer = ILayer;
using IReduceLayer = ILayer;
using IResizeLayer = ILayer;
using IScaleLayer = ILayer;
using IShapeLayer = ILayer;
using IShuffleLayer = ILayer;
using ISliceLayer = ILayer;
using ISoftMaxLayer = ILayer;
using ITopKLayer = ILayer;
using IUnaryLayer = ILayer;

namespace detail {

class LayerApi {
 public:
  TIERCEL_LEFT_OUT(ITensor, addInput)
  TIERCEL_LEFT_OUT(ILayer, addActivation)
  TIERCEL_LEFT_OUT(ILayer, addAssertion)
  TIERCEL_LEFT_OUT(ILayer, addCast)
  TIERCEL_LEFT_OUT(ILayer, addConcatenation)
  TIERCEL_LEFT_OUT(ILayer, addConstant)
  TIERCEL_LEFT_OUT(ILayer, addConvolution)
  TIERCEL_LEFT_OUT(ILayer, addConvolutionNd)
  TIERCEL_LEFT_OUT(ILayer, addDeconvolution)
  TIERCEL_LEFT_OUT(ILayer, addDeconvolutionNd)
  TIERCEL_LEFT_OUT(ILayer, addDequantize)
  TIERCEL_LEFT_OUT(ILayer, addEinsum)
  TIERCEL_LEFT_OUT(ILayer, addElementWise)
  TIERCEL_LEFT_OUT(ILayer, addFill)
  TIERCEL_LEFT_OUT(ILayer, addFullyConnected)
  TIERCEL_LEFT_OUT(ILayer, addGather)
  TIERCEL_LEFT_OUT(ILayer, addGatherV2)
  TIERCEL_LEFT_OUT(ILayer, addGridSample)
  TIERCEL_LEFT_OUT(ILayer, addIdentity)
  TIERCEL_LEFT_OUT(ILayer, addIfConditional)
  TIERCEL_LEFT_OUT(ILayer, addLoop)
  TIERCEL_LEFT_OUT(ILayer, addLRN)
  TIERCEL_LEFT_OUT(ILayer, addMatrixMultiply)
  TIERCEL_LEFT_OUT(ILayer, addNMS)
  TIERCEL_LEFT_OUT(ILayer, addNonZero)
  TIERCEL_LEFT_OUT(ILayer, addNormalization)
  TIERCEL_LEFT_OUT(ILayer, addOneHot)
  TIERCEL_LEFT_OUT(ILayer, addPadding)
  TIERCEL_LEFT_OUT(ILayer, addPaddingNd)
  TIERCEL_LEFT_OUT(ILayer, addParametricReLU)
  TIERCEL_LEFT_OUT(ILayer, addPluginV2)
  TIERCEL_LEFT_OUT(ILayer, addPluginV3)
  TIERCEL_LEFT_OUT(ILayer, addPooling)
  TIERCEL_LEFT_OUT(ILayer, addPoolingNd)
  TIERCEL_LEFT_OUT(ILayer, addQuantize)
  TIERCEL_LEFT_OUT(ILayer, addRaggedSoftMax)
  TIERCEL_LEFT_OUT(ILayer, addReduce)
  TIERCEL_LEFT_OUT(ILayer, addResize)
  TIERCEL_LEFT_OUT(ILayer, addReverseSequence)
  TIERCEL_LEFT_OUT(ILayer, addScale)
  TIERCEL_LEFT_OUT(ILayer, addScaleNd)
  TIERCEL_LEFT_OUT(ILayer, addScatter)
  TIERCEL_LEFT_OUT(ILayer, addSelect)
  TIERCEL_LEFT_OUT(ILayer, addShape)
  TIERCEL_LEFT_OUT(ILayer, addShuffle)
  TIERCEL_LEFT_OUT(ILayer, addSlice)
  TIERCEL_LEFT_OUT(ILayer, addSoftMax)
  TIERCEL_LEFT_OUT(ILayer, addTopK)
  TIERCEL_LEFT_OUT(ILayer, addUnary)
};

}  // namespace detail
}  // namespace nvinfer1

#undef TIERCEL_LEFT_OUT
