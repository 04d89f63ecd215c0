// Checks plans against the reference evaluation.
#pragma once

#include <string>
#include <vector>

#include "executor/plan.h"

namespace graphweld {

// A model from ONNX text. Text that starts with the graph gets a header with `opset`.
// Float inputs whose names begin with "w" become seeded constants, so that weights need not be spelled out;
// those that begin with "wp" are positive.
Model ModelWithWeights(const std::string& text, int opset = 20);

// Seeded: normal floats, integers from 0 to 3, and both truth values. The shapes must be static.
std::vector<Datum> SampleInputs(const Model& model, unsigned seed = 1);

// Fails the test unless the outputs agree within `tolerance` times the largest magnitude of each.
void CheckAgreement(const std::vector<Datum>& actual, const std::vector<Datum>& expected,
                    double tolerance = 2e-5);

// The plan's kernels in order, with spaces between them.
std::string KernelsOf(const Plan& plan);

// Runs plans of levels 0 and 2 on every supported target against the reference, and checks that three threads
// give the same bits as one. Also runs the model in a session, with its dimensions open. Returns the kernels
// at level 2.
std::string CheckPlans(const Model& model, const std::vector<Datum>& inputs, double tolerance = 2e-5,
                       const KernelChoices& choices = {});
std::string CheckPlans(const std::string& text, double tolerance = 2e-5);

}  // namespace graphweld
