// Branches, loops, functions and sequences.
#include "fuzz/graphs/motifs.h"
#include "support/error.h"

namespace graphweld::fuzz {
namespace {

using enum ElementType;

Term Branch(Draft& g, const Term& x);
Term Loop(Draft& g, const Term& x);

// Any computation that keeps the type and the shape.
Term Inner(Draft& g, const Term& x) {
  Require(x.type() != kBfloat16 || g.opset() >= 16, "too old");
  const auto motifs = g.Chance(0.7) ? AlgebraMotifs() : LayoutMotifs();
  const Motif& motif = motifs[g.Int(0, std::ssize(motifs) - 1)];
  Require(x.rank() >= motif.min_rank && x.rank() <= motif.max_rank, "another rank");
  const Term y = g.Chance(0.1) ? x : g.Chance(0.15) ? g.Pick({Branch, Loop})(g, x) : motif.build(g, x);
  Require(y.type() == x.type() && y.sizes() == x.sizes(), "another shape");
  return y;
}

Term Truth(Draft& g, bool value) { return g.Constant(Tensor::Scalar(kBool, value)); }

Term BranchCondition(Draft& g, const Term& x) {
  if (g.Chance(0.3)) return Truth(g, g.Chance());
  if (x.rank() == 0 || g.Chance()) return g.Input(kBool, {});
  return g(g.Pick({"Equal", "Greater"}), {DimOf(g, x, g.Int(0, x.rank() - 1)), g.Ints({g.Int(0, 3)})});
}

Term Branch(Draft& g, const Term& x) {
  const int64_t count = g.Pick({1, 1, 2});
  const Body body = [&](const Terms&) {
    Terms outputs;
    for (int64_t i = 0; i < count; ++i) outputs.push_back(Inner(g, x));
    return outputs;
  };
  return g.Pick(g.ControlFlow("If", {BranchCondition(g, x)},
                              {{"then_branch", {}, body}, {"else_branch", {}, body}},
                              [&](const Terms&) { return Terms(count, x); }));
}

// What a loop makes of `count` values like this one.
Term Stacked(Term item, Size count) {
  for (int sample = 0; sample < 2; ++sample) {
    List dims = item.samples[sample].tensor.dims();
    dims.insert(dims.begin(), sample == 0 ? count.first : count.second);
    item.samples[sample] = RandomTensor(*item.draft, item.type(), dims, -1, 1);
  }
  return item;
}

Term Loop(Draft& g, const Term& x) {
  Require(g.opset() >= 11, "too old");
  const int64_t trips = g.Int(0, 4);
  const bool stops = g.Chance(0.3), scans = !stops && trips > 0 && g.Chance();
  const Body body = [&](const Terms& in) {
    Term y = g("Tanh", {Inner(g, in[2])});
    if (g.Chance()) y = y + (g.Chance() ? x : Cast(g, in[0], x.type()));
    Require(y.sizes() == x.sizes(), "another shape");
    Terms outputs = {stops        ? g("Less", {in[0], g.Index(g.Int(0, 2))})
                     : g.Chance() ? in[1]
                                  : Truth(g, true),
                     y};
    if (scans) outputs.push_back(g.Pick({in[2], y}));
    return outputs;
  };
  const Term go = Truth(g, scans || g.Chance(0.9));
  return g.Pick(g.ControlFlow("Loop", {g.Index(trips), stops || g.Chance() ? go : Term(), x},
                              {{"body", {g.Index(0), go, x}, body}},
                              [&](const Terms&) { return scans ? Terms{x, Stacked(x, trips)} : Terms{x}; }));
}

Term Scan(Draft& g, const Term& x) {
  Require(g.opset() >= 9, "too old");
  const Term row = g("Gather", {x, g.Index(0)});
  const Body body = [&](const Terms& in) {
    const Term state = g("Tanh", {Inner(g, in[0]) + in[1]});
    return Terms{state, state};
  };
  return g.Pick(g.ControlFlow("Scan", {row, x}, {{"body", {row, row}, body}},
                              [&](const Terms&) { return Terms{row, x}; },
                              {{"num_scan_inputs", 1},
                               {"scan_input_directions", g.Draws(1, 0, 1)},
                               {"scan_output_directions", g.Draws(1, 0, 1)}}));
}

Term Function(Draft& g, const Term& x) {
  return g.Call(x, [&](const Term& argument) { return Inner(g, argument); });
}

Term Sequences(Draft& g, const Term& x) {
  const int64_t axis = g.Axis(x);
  const bool chunked = g.Chance();  // ONNX Runtime heeds keepdims even then, against the standard.
  Term list = g.Chance() ? g("SequenceConstruct", {x, Pointwise(g, x)})
                         : g("SplitToSequence", {x, chunked ? g.Index(2) : Term()},
                             {{"axis", axis}, {"keepdims", chunked || g.Chance()}});
  const auto position = [&] { return g.Chance() ? g.Index(g.Int(-2, 2)) : Term(); };
  if (g.Chance(0.3)) list = g("SequenceInsert", {list, x, position()});
  if (g.Chance(0.2)) list = g("SequenceErase", {list, position()});
  if (g.Chance(0.1)) return x + Cast(g, g("SequenceLength", {list}), x.type());
  return g.Chance() ? g("SequenceAt", {list, g.Index(g.Int(-2, 1))})
                    : g("ConcatFromSequence", {list}, {{"axis", axis}, {"new_axis", g.Chance()}});
}

constexpr Motif kFlowMotifs[] = {
    {Branch, 0, 4, 4}, {Loop, 0, 3, 4}, {Scan, 1, 3}, {Function, 0, 4, 2}, {Sequences, 1, 4, 2}};

}  // namespace

std::span<const Motif> FlowMotifs() { return kFlowMotifs; }

}  // namespace graphweld::fuzz
