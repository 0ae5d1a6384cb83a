// What the server asks of the operating system and the C library.
#pragma once

#include <cstddef>
#include <string>

namespace tensord {

// Call before any thread starts. Raises the limit on open files, lets a write to a closed pipe fail
// without ending the process, and tells malloc to keep freed pages: gRPC receives into them, and
// faulting fresh ones in would double the time of a large call.
void TuneProcess();

// Gives malloc's free pages back to the system.
void ReleaseFreePages();

// This process's resident set.
size_t ResidentBytes();

size_t MaxOpenFiles();

// The machine's memory, or the container's limit if that is lower.
size_t HostMemory();

// The cores that this process may run on, or the container's share of them, rounded up.
size_t HostCores();

// Ours, as the XDG Base Directory Specification says. Empty for a user with no home.
std::string UserFolder(const char* variable, const std::string& below_home);

}  // namespace tensord
