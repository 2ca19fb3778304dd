#pragma once

#include "tiercel_nvinfer/context.h"
#include "tiercel_nvinfer/runtime.h"
