// The handler of each call that has one request and one reply.
#pragma once

#include "server/handlers/call.h"

namespace tensord::handlers {

// compute.cc
Outcome<> Execute(Call& call);
Outcome<> Run(Call& call);
Outcome<> Explain(Call& call);
// One request of a Stream. On success, the reply is a StreamResponse.
Outcome<> Streamed(Call& call, bool previous_failed);

// sessions.cc
Outcome<> OpenSession(Call& call);
Outcome<> GetSession(Call& call);
Outcome<> CloseSession(Call& call);
Outcome<> LeaveSession(Call& call);
Outcome<> Release(Call& call);
Outcome<> Settle(Call& call);

// models.cc
Outcome<> ListModels(Call& call);

// inference/grpc.cc
Outcome<> ServerMetadata(Call& call);
Outcome<> ModelReady(Call& call);
Outcome<> ModelMetadata(Call& call);
Outcome<> ModelConfig(Call& call);
Outcome<> ModelInfer(Call& call);
Outcome<> RepositoryIndex(Call& call);

// describe.cc
Outcome<> ListOps(Call& call);
Outcome<> GetServerInfo(Call& call);

}  // namespace tensord::handlers
