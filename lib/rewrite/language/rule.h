// A rule, as the parser leaves it or as C++ defines it. docs/rules.md describes the language.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "rewrite/rewriter.h"

namespace graphweld {

inline constexpr int kRuleLanguageVersion = 1;

struct RuleFunction;

struct SourcePosition {
  int line = 0, column = 0;
};

// A pattern or an expression. One grammar covers both; where a term stands decides what it may hold.
struct Term {
  enum class Kind {
    kInteger,
    kNumber,
    kString,    // `text`
    kList,      // `operands`
    kVariable,  // `slot`
    kWildcard,
    kOperator,  // The ONNX operator `text`, with `parameters` and `operands`.
    kCall,      // `function` of `operands`. Before names are resolved, any call of a lower-case name.
    kRemake,    // The node that produced `slot`, with other `operands` and perhaps `parameters`.
    kChoice,    // The first of `operands` that matches.
    kNear,      // A constant close to operands[0].
    kIs,        // Whether operands[0] matches the pattern operands[1].
    kAnd,
    kOr,
  };

  Kind kind = Kind::kWildcard;
  std::string text;
  int64_t integer = 0;
  double number = 0;
  std::vector<Term> operands;
  std::vector<Term> parameters;
  std::string parameter_name;  // When this term is one of its parent's `parameters`.
  int slot = -1;
  const RuleFunction* function = nullptr;
  SourcePosition position;

  // In patterns.
  bool constant = false;        // `const x`
  bool optional = false;        // `x?`
  bool shared = false;          // `shared Op(...)`: nodes outside the match may read its result.
  bool any_parameters = false;  // `Op<...>`
  bool commutative = false;
};

// `a, b = term`, or a condition, which has no names.
struct Statement {
  std::vector<std::string> names;
  std::vector<int> slots;
  Term term;
  std::string text;  // As written, to explain a refusal.
};

// What a recognizer in C++ found.
struct Recognition {
  std::vector<Node*> nodes;  // The nodes that `build` replaces.
  std::function<void(Builder&)> build;
};
// Gives nothing where there is no near match, and throws a Refusal that says what is wrong with one.
using Recognizer = std::optional<Recognition> (*)(const Model& model, Node& root);

struct Rule {
  std::string name;
  Exactness exactness = Exactness::kExact;
  std::string summary;
  std::vector<std::string> roots;   // The operators that its last node can have.
  std::vector<std::string> writes;  // The operators that its replacement needs.
  Recognizer recognize = nullptr;   // A rule in C++ has this in place of the fields below.

  std::vector<Statement> match;       // The last is the root.
  std::vector<Statement> conditions;  // `where` and `let`, in order.
  std::vector<Statement> replace;     // The last gives the root's replacement.
  std::vector<int> definitions;       // By slot: the statement in `match` that defines it, or -1.
  std::string location;               // "file:line:column"
};

// `pattern name(parameters) = body`: expanded wherever it is called.
struct NamedPattern {
  std::string name;
  std::vector<std::string> parameters;
  Term body;
};

}  // namespace graphweld
