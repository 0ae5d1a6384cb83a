// What a server that stops leaves to the next one: a session's clients, and its tensors that are
// not durable. It is good for one taking, since those tensors change without a word to the disk.
#pragma once

#include <stop_token>
#include <vector>

#include "server/runtime/devices.h"
#include "server/runtime/shared.h"
#include "server/runtime/state/manifest.h"
#include "server/runtime/state/state_dir.h"

namespace tensord {

struct Handover {
  std::vector<Manifest::Client> clients;
  std::vector<Session::Entry> tensors;
  bool is_found = false;
};

// Writes as much as it can until `stop`, and logs the rest.
void WriteHandover(const Handover& handover, const SessionFolder& folder, StateDir& state,
                   const std::string& tenant, const SharedTensors& shared,
                   const std::stop_token& stop);

// Its tensors are still on disk. After a crash none is found.
absl::StatusOr<Handover> TakeHandover(SessionFolder& folder, const Devices& devices);

// If it stayed, a crash would bring back values that have changed since. Taking it does this,
// unless the disk is read-only.
absl::Status ForgetHandover(SessionFolder& folder);

// These two hold for durable tensors too.
std::string DurableFileOf(std::string_view name);
// The server may no longer have the device, and then the tensor goes to the default one.
Device* DeviceOrDefault(const Devices& devices, const std::string& name);

}  // namespace tensord
