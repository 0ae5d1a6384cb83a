// gRPC's and protobuf's own messages.
#pragma once

namespace tensord {

// While it is on, they go to the server's log. Turn it on after StartLog, and off before FinishLog.
void CaptureLibraryLogs(bool on);

}  // namespace tensord
