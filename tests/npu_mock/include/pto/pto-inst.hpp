#pragma once

#include <acl/acl.h>

#include "ascend_sim/pto/pto-inst.hpp"
