// Programs include this by habit. What it would add belongs to the layer API and to plugin classes.
#pragma once

#include "NvInfer.h"
