// graphweld's own JSON graph, as schemas/graph.schema.json defines it.
#pragma once

#include "proto/model_message.h"
#include "support/json.h"

namespace graphweld::json_graph {

// Tensors in the side file are left as external data. Throws kInput, with the JSON path.
ModelMessage ReadModel(const Json& json);
// The message must have no payloads: large tensors are in the side file already.
Json WriteModel(const ModelMessage& message);

}  // namespace graphweld::json_graph
