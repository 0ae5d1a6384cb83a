// A protobuf arena that starts on the stack, so that a small message costs no malloc.
#pragma once

#include <array>
#include <cstddef>

#include <google/protobuf/arena.h>

namespace tensord {

class StackArena {
 public:
  // Lives as long as the arena.
  template <class Message>
  Message& Make() {
    return *Message::default_instance().New(&arena_);
  }

 private:
  alignas(std::max_align_t) std::array<char, 1024> block_;
  google::protobuf::Arena arena_{block_.data(), block_.size()};
};

}  // namespace tensord
