#pragma once

#include "tiercel_nvinfer/types.h"
