#pragma once

#include "NvInferRuntime.h"
#include "tiercel_nvinfer/builder.h"
