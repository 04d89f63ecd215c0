// A random graph in the making. Each node is evaluated as it is added, at two sizes of every open dimension,
// so the graph is valid by construction. Now and then a node or a number is changed into a near miss of what
// the motif asked for.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "fuzz/graphs/random.h"
#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld {
class ModelMessage;
}

namespace graphweld::fuzz {

using List = std::vector<int64_t>;

// A dimension's size in each of the two samples.
struct Size {
  Size(int64_t size = 1) : first(size), second(size) {}
  Size(int64_t first, int64_t second) : first(first), second(second) {}
  bool fixed() const { return first == second; }
  bool operator==(const Size&) const = default;
  int64_t first, second;
};
using Sizes = std::vector<Size>;

class Draft;

// A value of the draft. An empty one is an omitted operand.
struct Term {
  explicit operator bool() const { return draft != nullptr; }
  ElementType type() const { return samples[0].tensor.type(); }
  int64_t rank() const { return samples[0].tensor.rank(); }
  Size size(int64_t axis) const;
  Sizes sizes() const;
  int64_t dim(int64_t axis) const { return size(axis).first; }

  Draft* draft = nullptr;
  std::string name;
  std::array<Datum, 2> samples;
};
using Terms = std::vector<Term>;

// An attribute, or the constant input that has this name at the draft's opset.
struct Parameter {
  Parameter(std::string name, int64_t value) : name(std::move(name)), value(value) {}
  Parameter(std::string name, int value) : Parameter(std::move(name), int64_t{value}) {}
  Parameter(std::string name, double value) : name(std::move(name)), value(static_cast<float>(value)) {}
  Parameter(std::string name, const char* value) : name(std::move(name)), value(std::string(value)) {}
  Parameter(std::string name, List value) : name(std::move(name)), value(std::move(value)) {}
  Parameter(std::string name, Tensor value) : name(std::move(name)), value(std::move(value)) {}
  std::string name;
  AttributeValue value;
};
using Parameters = std::vector<Parameter>;

// Gives a subgraph's outputs for its inputs.
using Body = std::function<Terms(const Terms&)>;

// Methods throw kInput on what would not be valid.
class Draft : public Random {
 public:
  explicit Draft(uint64_t seed);
  ~Draft();

  int opset() const { return opset_; }
  ElementType usual_type() const { return usual_type_; }

  Term operator()(const std::string& op, Terms inputs, Parameters parameters = {});
  Terms Node(std::string op, Terms inputs, Parameters parameters, int output_count);
  // `results` says what the subgraphs give, as they are not run.
  struct Subgraph {
    std::string attribute;
    Terms inputs;
    Body body;
  };
  Terms ControlFlow(const std::string& op, const Terms& inputs, const std::vector<Subgraph>& subgraphs,
                    const std::function<Terms(const Terms& inner)>& results,
                    const Parameters& parameters = {});
  Term Call(const Term& argument, const std::function<Term(const Term&)>& body);  // Of a new local function.

  Term Input(ElementType type, const Sizes& sizes, double low = -2, double high = 2);
  Term Constant(const Tensor& tensor);
  Term Weights(ElementType type, const List& dims, double low = -1, double high = 1);
  Term Number(ElementType type, double value);  // May become a near miss.
  Term Ints(const List& values) { return Constant(Tensor::Int64s(values)); }
  Term Index(int64_t value) {
    return Constant(Tensor::Scalar(ElementType::kInt64, static_cast<double>(value)));
  }
  Term Twin(const Term& like);  // An earlier value or a new input, of the same type and shape.

  Size AnySize();
  Size Channels();
  int64_t Axis(const Term& x) { return Spelling(Int(0, std::max<int64_t>(x.rank(), 1) - 1), x); }
  int64_t Spelling(int64_t axis, const Term& x);  // Counted from either end, where the opset allows it.

  // Runs `build`, and takes back all that it added if it throws. Its result becomes an operand for later
  // ones.
  bool Attempt(const std::function<Term()>& build);
  const Terms& results() const { return results_; }

  // For the rest of this attempt, results may be empty or huge.
  void AllowCorners() { corners_ = true; }

  void Expose(const Term& term) { leaked_.push_back(term); }
  // The outputs are the results that nothing reads, and some inner values.
  ModelMessage Finish();
  const Terms& inputs() const { return inputs_; }

 private:
  struct Messages;

  bool Misses() { return Chance(miss_rate_); }
  void Mutate(std::string& op, Terms& inputs, Parameters& parameters);
  void MoveParametersToInputs(const std::string& op, Terms& inputs, Parameters& parameters);
  Term Fresh(std::array<Datum, 2> samples);
  Term Earlier(const Term& like);

  std::unique_ptr<Messages> messages_;
  int opset_;
  ElementType usual_type_;
  bool dynamic_, large_, in_function_ = false, corners_ = false;
  double miss_rate_ = 0;
  int names_ = 0;
  Terms inputs_, visible_, results_, leaked_;
};

Tensor RandomTensor(Random& random, ElementType type, const List& dims, double low, double high);

// Commutative operands come in either order, and a number takes the other operand's type.
Term operator+(const Term& a, const Term& b);
Term operator-(const Term& a, const Term& b);
Term operator*(const Term& a, const Term& b);
Term operator/(const Term& a, const Term& b);
Term operator+(const Term& a, double b);
Term operator-(const Term& a, double b);
Term operator*(const Term& a, double b);
Term operator/(const Term& a, double b);
Term operator/(double a, const Term& b);

}  // namespace graphweld::fuzz
