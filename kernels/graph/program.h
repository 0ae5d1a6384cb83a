// A graph as it is run: in segments, each of which is planned for shapes that are known.
//
// An op whose results' shape depends on its data is cut in two. The first half measures an extent,
// and the second is in a later segment. Without such ops, the only segment is the graph itself.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "kernels/graph/graph.h"

namespace tensord {

// The values that segments pass on are numbered as variables, of which the inputs come first.
struct Program {
  struct Segment {
    struct Input {
      size_t variable;
      bool is_last_use = true;
    };

    Graph graph;
    // For each of the graph's inputs and, unless it is the last segment, each of its outputs.
    std::vector<Input> inputs;
    std::vector<size_t> outputs;
  };

  // Each node runs in the last segment that it can. So all that no extent depends on is fused and
  // updated in place as if there were one.
  explicit Program(Graph graph);

  // It has the graph's name, and takes all its inputs.
  const Graph& first() const { return segments[0].graph; }

  // About how much memory it holds.
  size_t Footprint() const;

  std::vector<Segment> segments;
  size_t variable_count = 0;
  // Those that its nodes ask for. A program runs on one device, so each must be that one.
  std::set<std::string> target_devices;
  // The inputs that only such nodes use, and so may come from another device.
  std::set<size_t> moved_inputs;
  // Then its only segment is the graph as it came, which must be traced before it can be planned.
  bool calls_models;
  // If it has been traced: the weights that are its last inputs. They are the models' to keep.
  std::vector<std::weak_ptr<const void>> bound;
};

}  // namespace tensord
