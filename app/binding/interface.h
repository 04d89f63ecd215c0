// The C functions of libgraphweld.so. They are private to the Python package, whose _library.py declares the
// same structures for ctypes. None throws.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

enum GraphweldKind : int32_t { kGraphweldNothing, kGraphweldTensor, kGraphweldSequence, kGraphweldMaps };

// An input or output of a model, without a copy of its elements.
struct GraphweldValue {
  GraphweldKind kind;
  int32_t type;          // ONNX's number of the element type.
  int32_t rank;          // 1 for a sequence.
  int32_t cache_axis;    // For an output that lies in a cache, the axis that has room to spare. Otherwise -1.
  int64_t cache_length;  // How much of that axis is filled; `dims` has its capacity.
  const int64_t* dims;
  // Row-major elements. Those of a sequence are GraphweldValues, and so are strings, as tensors of uint8.
  // A sequence of maps, which is only ever an output, holds the keys and then the values of each map.
  const void* data;
  const void* tensor;  // Of an output: for graphweld_keep.
};

struct GraphweldFeed {
  const char* const* names;  // Ended by a null.
  const GraphweldValue* values;
};

// What a call gives. All that it points to lives until graphweld_release.
struct GraphweldReply {
  int32_t status;    // 0, the exit status of a failure, or -1 if the call was interrupted.
  int32_t count;     // Of `values`.
  const char* text;  // The message of a failure, or else JSON.
  const GraphweldValue* values;
};

// Whether to stop. It is called on the caller's thread, about ten times a second, and may be null.
using GraphweldPoll = bool (*)();

// Below, `words` are those of a command line, ended by a null. A null reply means that memory has run out.

// Is the `graphweld` command, and ends the process.
[[noreturn]] void graphweld_main(int argc, char** argv);

// Gives {"version", "commands": {NAME: [{"names", "value", "group", "takes_value", "needs_value"}]}}.
GraphweldReply* graphweld_describe(GraphweldPoll poll);
// Gives {"status", "output", "notes", "error"}: how the command ended, and what it would have printed.
// Only `optimize` may have samples, which stand for --calibration-data.
GraphweldReply* graphweld_command(const char* const* words, const GraphweldFeed* samples,
                                  int64_t sample_count, GraphweldPoll poll);

// `words` are a model's path and options. Gives the model's interface. The reply is the session.
GraphweldReply* graphweld_open(const char* const* words, GraphweldPoll poll);
// Takes a value for each input and gives one for each output. With `on_caches`, this is Session::Decode, and
// the outputs that are caches are given where they lie. One thread at a time may use a session.
GraphweldReply* graphweld_run(GraphweldReply* session, const GraphweldValue* inputs, bool on_caches,
                              GraphweldPoll poll);
// Gives the inputs on which a job with the options in `words` would time the model.
GraphweldReply* graphweld_sample(GraphweldReply* session, const char* const* words, GraphweldPoll poll);

// A reply that keeps the elements of an output alive.
GraphweldReply* graphweld_keep(const void* tensor);
void graphweld_release(GraphweldReply* reply);
}
#pragma GCC visibility pop
