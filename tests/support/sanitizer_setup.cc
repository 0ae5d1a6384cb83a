// Linked into every program of a sanitized build, to fit the sanitizers to libraries that were
// built without them.

// NOLINTBEGIN(bugprone-reserved-identifier)
// Protobuf's lists are annotated in its headers and not in its library, which gives false reports.
extern "C" const char* __asan_default_options() { return "detect_container_overflow=0"; }
extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1"; }
extern "C" const char* __tsan_default_options() {
  return "halt_on_error=1 ignore_noninstrumented_modules=1";
}

#ifdef _GLIBCXX_TSAN
#include <memory>

#include <dlfcn.h>
#include <grpc/grpc.h>
#include <sanitizer/tsan_interface.h>

// TSan cannot see gRPC's own locks. These take the place of gRPC's functions, and tell it what they
// guarantee: an operation is started before its tag comes out of the queue, and a slice is made
// before it is destroyed.
#define NEXT(function, symbol) reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, symbol))

bool grpc_cq_begin_op(grpc_completion_queue* queue, void* tag) {
  static const auto kNext =
      NEXT(grpc_cq_begin_op, "_Z16grpc_cq_begin_opP21grpc_completion_queuePv");
  __tsan_release(tag);
  return kNext(queue, tag);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* queue, gpr_timespec deadline,
                                      void* reserved) {
  static const auto kNext = NEXT(grpc_completion_queue_next, "grpc_completion_queue_next");
  const grpc_event event = kNext(queue, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  return event;
}

grpc_slice grpc_slice_new_with_user_data(void* data, size_t size, void (*destroy)(void*),
                                         void* owner) {
  static const auto kNext = NEXT(grpc_slice_new_with_user_data, "grpc_slice_new_with_user_data");
  struct Loan {
    void (*destroy)(void*);
    void* owner;
  };
  auto* loan = new Loan{destroy, owner};
  __tsan_release(loan);
  const auto end = [](void* ended) {
    __tsan_acquire(ended);
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(ended));
    loan->destroy(loan->owner);
  };
  return kNext(data, size, end, loan);
}
#endif
// NOLINTEND(bugprone-reserved-identifier)
