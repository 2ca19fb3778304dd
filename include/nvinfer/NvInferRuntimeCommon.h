#pragma once

#include "tiercel_nvinfer/callbacks.h"
