#pragma once

#include "kiln/file.h"
