// The process's OpenMP threads, which PyTorch uses too. Two pools that both spin while idle would slow each other
// many times over, so the OpenMP library is not linked: it is found on first use, and whichever is loaded wins.
#pragma once

#include <filesystem>
#include <string>

namespace tw::runtime {

/// How many threads a parallel loop started on this thread would use.
int thread_count();

/// Calls `body(data, index)` on up to `threads` threads, and waits. Index 0 is the caller, and may be the only one.
/// Needs `thread_count() > 1`.
void run_on_threads(int threads, void (*body)(void* data, int index), void* data);

/// Names a folder whose OpenMP library is to be loaded if none is yet: PyTorch's, which may be imported later.
/// Call it before any kernel runs.
void prefer_openmp_in(const std::filesystem::path& folder);

/// The path of the OpenMP library. Empty if there is none, and then everything runs on one thread.
std::string openmp_library();

/// Such a process has threads of our own in place of OpenMP's.
bool is_forked_child();

}  // namespace tw::runtime
