// The handlers that move a resident tensor a piece at a time, from a client or to one.
#pragma once

#include <string>

#include "server/handlers/call.h"

namespace tensord {

namespace v1 {
class ResidentTensor;
}

class Upload {
 public:
  // For each message.
  Outcome<> Receive(Call& call);
  // After the last. Stores the tensor, if it is whole.
  Outcome<> Finish(Call& call);

 private:
  Outcome<> Begin(Call& call, const v1::ResidentTensor& header, size_t chunk_size);

  std::string name_;
  Resident tensor_;
  size_t received_ = 0;
};

class Download {
 public:
  // Writes the next message.
  Outcome<> Send(Call& call);
  bool finished() const { return tensor_.buffer != nullptr && sent_ == tensor_.buffer->size(); }

 private:
  Resident tensor_;
  size_t sent_ = 0;
};

}  // namespace tensord
