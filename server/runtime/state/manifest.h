// What a session's folder says beside its durable tensors, as JSON with a checksum.
#pragma once

#include <string>
#include <vector>

#include "kernels/core/layout.h"
#include "kernels/core/tensor.h"
#include "server/runtime/sequence.h"
#include "server/runtime/state/disk.h"
#include "server/settings.h"

namespace tensord {

struct Manifest {
  struct Client {
    std::string id;
    // Zero if it is not known.
    Settings::Duration lease{};
    NumberSet succeeded;
  };

  struct Tensor {
    std::string name;
    TensorType type;
    std::optional<View> view;
    bool is_durable = false;
  };

  // Elements that several tensors may share. They are in a file, or are the operator's.
  struct Elements {
    size_t bytes = 0;
    std::string device;
    std::string file;
    std::string shared_name;
    std::string checksum;
    std::vector<Tensor> tensors;
  };

  // None if it is missing or damaged.
  static absl::StatusOr<std::optional<Manifest>> Read(const Path& path);
  // It is not synced yet.
  absl::StatusOr<File> Write(const Path& path) const;

  std::vector<Client> clients;
  std::vector<Elements> elements;
};

}  // namespace tensord
