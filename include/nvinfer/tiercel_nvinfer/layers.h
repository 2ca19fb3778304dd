// The layer API is left out. Its names are here so that a program that uses one is told so by the compiler.
#pragma once

#include "tiercel_nvinfer/types.h"

#define TIERCEL_NO_LAYER_API \
  "Tiercel leaves out TensorRT's layer API: export the network to ONNX and parse that, or use tiercel::Network"

/// A call is an error only in code that is kept, since programs include helpers that walk layers and never call them.
#define TIERCEL_IF_CALLED __attribute__((error(TIERCEL_NO_LAYER_API)))

#define TIERCEL_ADDS_A(Result, method)                        \
  template <bool kIsSupported = false, typename... Arguments> \
  Result* method(const Arguments&...) {                       \
    static_assert(kIsSupported, TIERCEL_NO_LAYER_API);        \
    return nullptr;                                           \
  }

namespace nvinfer1 {

class ITensor;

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

class ILayer {
 public:
  TIERCEL_IF_CALLED LayerType getType() const;
  TIERCEL_IF_CALLED const char* getName() const;
  TIERCEL_IF_CALLED void setName(const char* name);
  TIERCEL_IF_CALLED int32_t getNbInputs() const;
  TIERCEL_IF_CALLED int32_t getNbOutputs() const;
  TIERCEL_IF_CALLED ITensor* getInput(int32_t index) const;
  TIERCEL_IF_CALLED ITensor* getOutput(int32_t index) const;
  TIERCEL_IF_CALLED DataType getPrecision() const;
  TIERCEL_IF_CALLED void setPrecision(DataType type);
  TIERCEL_IF_CALLED void setOutputType(int32_t index, DataType type);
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
  TIERCEL_IF_CALLED int32_t getNbLayers() const;
  TIERCEL_IF_CALLED ILayer* getLayer(int32_t index) const;

  TIERCEL_ADDS_A(ITensor, addInput)
  TIERCEL_ADDS_A(ILayer, addActivation)
  TIERCEL_ADDS_A(ILayer, addAssertion)
  TIERCEL_ADDS_A(ILayer, addCast)
  TIERCEL_ADDS_A(ILayer, addConcatenation)
  TIERCEL_ADDS_A(ILayer, addConstant)
  TIERCEL_ADDS_A(ILayer, addConvolution)
  TIERCEL_ADDS_A(ILayer, addConvolutionNd)
  TIERCEL_ADDS_A(ILayer, addDeconvolution)
  TIERCEL_ADDS_A(ILayer, addDeconvolutionNd)
  TIERCEL_ADDS_A(ILayer, addDequantize)
  TIERCEL_ADDS_A(ILayer, addEinsum)
  TIERCEL_ADDS_A(ILayer, addElementWise)
  TIERCEL_ADDS_A(ILayer, addFill)
  TIERCEL_ADDS_A(ILayer, addFullyConnected)
  TIERCEL_ADDS_A(ILayer, addGather)
  TIERCEL_ADDS_A(ILayer, addGatherV2)
  TIERCEL_ADDS_A(ILayer, addGridSample)
  TIERCEL_ADDS_A(ILayer, addIdentity)
  TIERCEL_ADDS_A(ILayer, addIfConditional)
  TIERCEL_ADDS_A(ILayer, addLoop)
  TIERCEL_ADDS_A(ILayer, addLRN)
  TIERCEL_ADDS_A(ILayer, addMatrixMultiply)
  TIERCEL_ADDS_A(ILayer, addNMS)
  TIERCEL_ADDS_A(ILayer, addNonZero)
  TIERCEL_ADDS_A(ILayer, addNormalization)
  TIERCEL_ADDS_A(ILayer, addOneHot)
  TIERCEL_ADDS_A(ILayer, addPadding)
  TIERCEL_ADDS_A(ILayer, addPaddingNd)
  TIERCEL_ADDS_A(ILayer, addParametricReLU)
  TIERCEL_ADDS_A(ILayer, addPluginV2)
  TIERCEL_ADDS_A(ILayer, addPluginV3)
  TIERCEL_ADDS_A(ILayer, addPooling)
  TIERCEL_ADDS_A(ILayer, addPoolingNd)
  TIERCEL_ADDS_A(ILayer, addQuantize)
  TIERCEL_ADDS_A(ILayer, addRaggedSoftMax)
  TIERCEL_ADDS_A(ILayer, addReduce)
  TIERCEL_ADDS_A(ILayer, addResize)
  TIERCEL_ADDS_A(ILayer, addReverseSequence)
  TIERCEL_ADDS_A(ILayer, addScale)
  TIERCEL_ADDS_A(ILayer, addScaleNd)
  TIERCEL_ADDS_A(ILayer, addScatter)
  TIERCEL_ADDS_A(ILayer, addSelect)
  TIERCEL_ADDS_A(ILayer, addShape)
  TIERCEL_ADDS_A(ILayer, addShuffle)
  TIERCEL_ADDS_A(ILayer, addSlice)
  TIERCEL_ADDS_A(ILayer, addSoftMax)
  TIERCEL_ADDS_A(ILayer, addTopK)
  TIERCEL_ADDS_A(ILayer, addUnary)
};

}  // namespace detail
}  // namespace nvinfer1

#undef TIERCEL_ADDS_A
#undef TIERCEL_IF_CALLED
