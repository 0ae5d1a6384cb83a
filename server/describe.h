// The replies that describe things: the ops, the server, a plan.
#pragma once

#include "kernels/graph/plan.h"
#include "server/devices.h"
#include "server/settings.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

v1::ListOpsResponse DescribeOps();
v1::GetServerInfoResponse DescribeServer(const Settings& settings, const Devices& devices);
v1::ExplainResponse DescribePlan(const Graph& graph, const Plan& plan);

}  // namespace tensord
