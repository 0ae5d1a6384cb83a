// What all requests share, whatever protocol they came by.
#pragma once

#include <cstddef>

#include "server/runtime/admission.h"
#include "server/runtime/caches.h"
#include "server/runtime/devices.h"
#include "server/runtime/models/model.h"
#include "server/runtime/sessions.h"
#include "server/runtime/shared.h"
#include "server/runtime/uptime.h"
#include "server/settings.h"

namespace tensord {

// Thread-safe.
struct Runtime {
  Runtime(const Settings& settings, const Devices& devices);

  // Gives all memory that was kept for reuse back to the system.
  void Trim() const;
  // The same if it would take the process past its limit once `coming` more bytes are in use.
  void TrimIfTight(size_t coming) const;

  const Settings& settings;
  const Devices& devices;
  Uptime uptime;
  Admission admission;
  SharedStore shared;
  InForce<ModelSet> models;
  Sessions sessions;
  Caches caches;
};

}  // namespace tensord
