#include "graph/editor.h"

#include <doctest/doctest.h>

#include <random>
#include <string>
#include <vector>

#include "graph/traversal.h"
#include "support/error.h"

namespace graphweld {
namespace {

// y = Neg(Exp(x))
struct Chain {
  Chain() {
    model.opsets = {{"", 18}};
    Model::AddInput(graph, x);
    exp = Add(graph, "Exp", {&x});
    neg = Add(graph, "Neg", {exp->output()});
    Model::AddOutput(graph, *neg->output(), {"y"});
  }

  Node* Add(Graph& to, const std::string& op, const std::vector<Value*>& inputs) {
    Node& node = model.NewNode(to, op, "", 18);
    for (Value* input : inputs) Model::AddInput(node, input);
    Model::AddOutput(node, &model.NewValue(op));
    return &node;
  }

  // An If whose only branch gives Abs(captured).
  Node* AddBranch(Value& captured) {
    Graph& body = model.NewGraph();
    Model::AddOutput(body, *Add(body, "Abs", {&captured})->output(), {"inner"});
    Node* owner = Add(graph, "If", {&x});
    Model::AddAttribute(*owner, {"then_branch", &body});
    Model::AddOutput(graph, *owner->output(), {"z"});
    return owner;
  }

  Model model;
  Graph& graph = model.graph();
  Value& x = model.NewValue("x");
  Node *exp, *neg;
};

std::string Listing(const Model& model) {
  CheckStructure(model);
  std::string text;
  for (const Node* node : AllNodes(model.graph())) {
    text += node->op + "(";
    for (const Value* input : node->inputs) text += input ? input->name : "_";
    text += StrCat(")", node->attributes.empty() ? " " : "+ ");
  }
  for (const Value* output : model.graph().outputs()) text += "->" + output->name;
  return text;
}

TEST_CASE_FIXTURE(Chain, "a commit erases what is left unused, and tells what changed") {
  Editor editor(model);
  Node* sin = editor.AddNode(graph, {"Sin", {&x}});
  const Value* spare = editor.AddConstant(Tensor::Int64s({1}));
  editor.ReplaceAllUses(*exp->output(), *sin->output());
  const Change change = editor.Commit();
  CHECK(Listing(model) == "Sin(x) Neg(Exp) ->Neg");  // The replacement takes the name.
  CHECK((change.added == std::vector{sin} && change.modified == std::vector{neg} &&
         change.erased == std::vector{exp}));
  CHECK(!spare->alive);
}

TEST_CASE_FIXTURE(Chain, "a replacement may read the value that it replaces") {
  Editor editor(model);
  editor.ReplaceAllUses(*exp->output(), *editor.AddNode(graph, {"Sin", {exp->output()}})->output());
  editor.Commit();
  CHECK(Listing(model) == "Exp(x) Sin(Exp) Neg(Exp) ->Neg");
}

TEST_CASE_FIXTURE(Chain, "an input fills an output through an Identity") {
  Editor editor(model);
  editor.ReplaceAllUses(*neg->output(), x);
  editor.Commit();
  CHECK(Listing(model) == "Identity(x) ->Neg");
}

TEST_CASE_FIXTURE(Chain, "a capture is a use") {
  const Node* owner = AddBranch(*exp->output());
  CHECK((Captures(*owner) == std::vector{exp->output()}));
  Editor editor(model);
  editor.SetInput(*neg, 0, &x);
  editor.Commit();
  CHECK(Listing(model) == "Exp(x) Neg(x) Abs(Exp) If(x)+ ->Neg->If");
  CHECK(CountOperations(model) == 4);
  editor.ReplaceAllUses(*owner->output(), *editor.AddConstant(Tensor::Int64s({1})));
  editor.Commit();
  CHECK(Listing(model) == "Neg(x) ->Neg->If");
}

TEST_CASE_FIXTURE(Chain, "a rollback undoes any edits, and a clone shares none") {
  AddBranch(*exp->output());
  const std::string before = Listing(model);
  const Model clone = model.Clone();
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    Editor editor(model);
    for (int step = 0; step < 6; ++step) {
      Node& node = random() % 2 ? *exp : *neg;
      Value* made = random() % 2 ? editor.AddNode(graph, {"Sin", {&x}})->output()
                                 : editor.AddConstant(Tensor::Int64s({1}));
      if (random() % 2) editor.SetInput(node, static_cast<int>(random() % 3), made);
      if (random() % 2) editor.ReplaceAllUses(*node.output(), *made);
      random() % 2 ? editor.SetAttribute(node, "axis", int64_t{1}) : editor.RemoveAttribute(node, "axis");
    }
    if (IsUnused(*neg)) editor.Erase(*neg);
    REQUIRE(Listing(clone) == before);
    editor.Rollback();
    REQUIRE(Listing(model) == before);
  }
}

TEST_CASE_FIXTURE(Chain, "cycles, values out of scope and erasing what is read are caught") {
  Editor editor(model);
  CHECK_THROWS_AS(editor.Erase(*exp), Error);
  editor.SetInput(*exp, 0, neg->output());
  CHECK_THROWS_WITH(SortedNodes(graph), doctest::Contains("cycle"));
  editor.Rollback();
  editor.SetInput(*neg, 0, AddBranch(x)->Subgraphs()[0]->outputs()[0]);
  CHECK_THROWS_WITH(CheckStructure(model), doctest::Contains("out of scope"));
}

TEST_CASE_FIXTURE(Chain, "a long chain that is stored backwards is sorted and erased without recursion") {
  Node* last = neg;
  for (int i = 0; i < 100'000; ++i) {
    Node* earlier = Add(graph, "Sin", {&x});
    Relink(*last, 0, earlier->output());
    last = earlier;
  }
  const std::vector<Node*> sorted = SortedNodes(graph);
  CHECK((sorted[1] == last && sorted.back() == neg));
  Editor editor(model);
  editor.SetInput(*neg, 0, exp->output());
  CHECK(editor.Commit().erased.size() == 100'000);
}

}  // namespace
}  // namespace graphweld
