// How Tilewright itself reaches a launcher that it has built for the simulator and loaded.
#pragma once

#include "../abi.h"
#include "interface.h"

namespace tl::sim {

/// The library's `tilewright_main` takes this as its context. It reads the first member and sets the rest.
struct EntryPoints {
  const Services* services;
  i64 (*workspace_bytes)(const Argument* arguments);
  const char* (*launch)(const Argument* arguments, void* workspace, void* stream);
  const char* (*failure)(const void* workspace, Fault* fault, int* fields);
};

}  // namespace tl::sim
