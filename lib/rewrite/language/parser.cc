#include "rewrite/language/parser.h"

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <utility>

#include "rewrite/language/lexer.h"
#include "rewrite/language/resolver.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Kind = Term::Kind;
using Words = std::initializer_list<std::string_view>;

bool IsKeyword(std::string_view word) {
  constexpr std::string_view kKeywords[] = {"rule",  "pattern", "match", "where", "let", "replace",
                                            "const", "shared",  "and",   "or",    "not", "is"};
  return std::ranges::find(kKeywords, word) != std::end(kKeywords);
}

class Parser {
 public:
  Parser(std::string_view text, const std::string& path) : path_(path), tokens_(Tokenize(text, path)) {}

  RuleFile ParseFile(std::span<const NamedPattern> library) {
    if (Accept("version")) {
      if (peek().kind != Token::Kind::kNumber) Expected("the number of a version");
      if (!Accept(StrCat(kRuleLanguageVersion))) {
        FailAt(path_, peek().position,
               StrCat("version ", peek().text,
                      " of the rule language is not known; this graphweld reads version ",
                      kRuleLanguageVersion));
      }
    }
    RuleFile file;
    Resolver resolver(path_, library, file.patterns);
    while (peek().kind != Token::Kind::kEnd) {
      if (Accept("pattern")) {
        file.patterns.push_back(ParseNamedPattern());
        resolver.Expand(file.patterns.back());
      } else {
        file.rules.push_back(ParseRule());
        resolver.Resolve(file.rules.back());
      }
    }
    return file;
  }

 private:
  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  bool At(Words words) const { return std::ranges::find(words, peek().text) != words.end(); }
  bool AtName() const { return peek().kind == Token::Kind::kName && !IsKeyword(peek().text); }
  bool OnSameLine() const { return peek().position.line == tokens_[next_ - 1].position.line; }
  bool Accept(std::string_view word) {
    if (peek().text != word) return false;
    ++next_;
    return true;
  }
  [[noreturn]] void Expected(std::string_view what) const {
    const bool at_end = peek().kind == Token::Kind::kEnd;
    FailAt(path_, peek().position,
           StrCat("expected ", what, ", found ",
                  at_end ? "the end of the file" : StrCat('\'', peek().text.substr(0, 40), '\'')));
  }
  void Expect(std::string_view word) {
    if (!Accept(word)) Expected(StrCat('\'', word, '\''));
  }
  std::string ParseName(std::string_view what) {
    if (!AtName()) Expected(what);
    return std::string(tokens_[next_++].text);
  }
  std::vector<std::string> ParseNames() {
    std::vector<std::string> names;
    do names.push_back(ParseName("a name"));
    while (Accept(","));
    return names;
  }

  NamedPattern ParseNamedPattern() {
    NamedPattern pattern{ParseName("the pattern's name")};
    Expect("(");
    if (!At({")"})) pattern.parameters = ParseNames();
    Expect(")");
    Expect("=");
    pattern.body = ParseTerm();
    return pattern;
  }

  Exactness ParseClass() {
    if (Accept("exact")) return Exactness::kExact;
    if (Accept("rounding")) return Exactness::kRounding;
    if (Accept("relaxed")) return Exactness::kRelaxed;
    Expected("the rule's class (exact, rounding or relaxed)");
  }

  Rule ParseRule() {
    Rule rule;
    rule.summary = peek().comment;
    if (!Accept("rule")) Expected("'rule' or 'pattern'");
    rule.location = LocationText(path_, peek().position);
    rule.name = ParseName("the rule's name");
    rule.exactness = ParseClass();
    Expect("{");
    Expect("match");
    ParseStatements(rule.match, true);
    while (At({"where", "let"})) ParseStatements(rule.conditions, tokens_[next_++].text == "let");
    if (!Accept("replace")) Expected("'where', 'let' or 'replace'");
    ParseStatements(rule.replace, true);
    Expect("}");
    return rule;
  }

  void ParseStatements(std::vector<Statement>& statements, bool named) {
    do {
      if (statements.size() == kMaxStatements) FailAt(path_, peek().position, "the rule is too long");
      Statement statement;
      if (named) {
        statement.names = ParseNames();
        Expect("=");
      }
      const char* begin = peek().text.data();
      statement.term = ParseTerm();
      const std::string_view last = tokens_[next_ - 1].text;
      statement.text.assign(begin, last.data() + last.size());
      statements.push_back(std::move(statement));
    } while (Accept(",") || (peek().kind != Token::Kind::kEnd &&
                             !At({"match", "where", "let", "replace", "}", "rule", "pattern"})));
  }

  // Bounds the height of the tree, which every later stage walks by recursion.
  void Descend() {
    if (++depth_ > kMaxTermDepth) FailAt(path_, peek().position, "the expression is nested too deeply");
  }
  Term ParseNested(Term (Parser::*parse)()) {
    Descend();
    Term term = (this->*parse)();
    --depth_;
    return term;
  }

  Term Start(Kind kind) const { return {.kind = kind, .position = peek().position}; }
  // Starts a call of the function that the next token names.
  Term StartOperation(Kind kind = Kind::kCall) {
    Term term = Start(kind);
    term.text = tokens_[next_++].text;
    return term;
  }

  Term ParseBinary(Words symbols, Term (Parser::*parse_operand)(), Kind kind = Kind::kCall) {
    const int outer_depth = depth_;
    Term left = (this->*parse_operand)();
    while (At(symbols)) {
      Descend();
      Term term = StartOperation(At({"is"}) ? Kind::kIs : kind);
      term.operands.push_back(std::move(left));
      term.operands.push_back(term.kind == Kind::kIs ? ParseParameterValue() : (this->*parse_operand)());
      left = std::move(term);
    }
    depth_ = outer_depth;
    return left;
  }

  Term ParseTerm() { return ParseNested(&Parser::ParseChoice); }
  Term ParseChoice() { return ParseBinary({"|"}, &Parser::ParseOr, Kind::kChoice); }
  Term ParseOr() { return ParseBinary({"or"}, &Parser::ParseAnd, Kind::kOr); }
  Term ParseAnd() { return ParseBinary({"and"}, &Parser::ParseNot, Kind::kAnd); }
  Term ParseNot() {
    if (!At({"not"})) return ParseBinary({"==", "!=", "<", "<=", ">", ">=", "is"}, &Parser::ParseSum);
    Term term = StartOperation();
    term.operands.push_back(ParseNested(&Parser::ParseNot));
    return term;
  }
  Term ParseSum() { return ParseBinary({"+", "-"}, &Parser::ParseProduct); }
  Term ParseProduct() { return ParseBinary({"*", "/", "//", "%"}, &Parser::ParsePrefixed); }

  Term ParsePrefixed() {
    if (!At({"-", "~", "const", "shared"})) return ParseSuffixed();
    Term term = StartOperation(At({"~"}) ? Kind::kNear : Kind::kCall);
    Term operand = ParseNested(&Parser::ParsePrefixed);
    if (term.text == "const") {
      operand.constant = true;
    } else if (term.text == "shared") {
      operand.shared = true;
    } else if (term.text == "-" && (operand.kind == Kind::kInteger || operand.kind == Kind::kNumber)) {
      operand.integer = -operand.integer;
      operand.number = -operand.number;
    } else {
      term.operands.push_back(std::move(operand));
      return term;
    }
    return operand;
  }

  Term ParseSuffixed() {
    Term term = ParsePrimary();
    if (At({"."})) {
      Term access = StartOperation();
      access.operands = {std::move(term), Start(Kind::kString)};
      access.operands[1].text = ParseName("the name of an attribute");
      return access;
    }
    if (Accept("?")) term.optional = true;
    return term;
  }

  Term ParsePrimary() {
    if (peek().kind == Token::Kind::kNumber) return ParseNumber();
    if (peek().kind == Token::Kind::kString) {
      Term term = StartOperation(Kind::kString);
      term.text = term.text.substr(1, term.text.size() - 2);
      return term;
    }
    if (Accept("(")) {
      Term term = ParseTerm();
      Expect(")");
      return term;
    }
    if (At({"["})) {
      Term list = StartOperation(Kind::kList);
      list.operands = ParseOperands("]");
      return list;
    }
    if (At({"_"})) return StartOperation(Kind::kWildcard);
    if (At({"true", "false"})) {
      Term term = StartOperation(Kind::kInteger);
      term.integer = term.text == "true";
      return term;
    }
    if (At({"inf"})) return ParseNumber();
    return ParseNameOrCall();
  }

  Term ParseNumber() {
    const bool whole = peek().text.find_first_not_of("0123456789") == std::string_view::npos;
    Term term = Start(whole ? Kind::kInteger : Kind::kNumber);
    const char *begin = peek().text.data(), *end = begin + peek().text.size();
    const auto [stop, error] =
        whole ? std::from_chars(begin, end, term.integer) : std::from_chars(begin, end, term.number);
    if (error != std::errc() || stop != end) Expected("a number that fits 64 bits");
    ++next_;
    return term;
  }

  Term ParseNameOrCall() {
    Term term = Start(Kind::kVariable);
    term.text = ParseName("a name, a number or an operator");
    if (At({"<"}) && (peek(1).text == "..." || peek(2).text == "=")) {
      ParseParameters(term);
      Expect("(");
    } else if (!OnSameLine() || !Accept("(")) {
      return term;
    }
    term.kind = term.text[0] >= 'A' && term.text[0] <= 'Z' ? Kind::kOperator : Kind::kCall;
    term.operands = ParseOperands(")");
    return term;
  }

  void ParseParameters(Term& call) {
    Expect("<");
    do {
      if (Accept("...")) {
        call.any_parameters = true;
        continue;
      }
      std::string name = ParseName("the name of an attribute");
      Expect("=");
      call.parameters.push_back(ParseNested(&Parser::ParseParameterValue));
      call.parameters.back().parameter_name = std::move(name);
    } while (Accept(","));
    Expect(">");
  }
  // Has no comparisons, so that `>` ends the parameters.
  Term ParseParameterValue() { return ParseBinary({"|"}, &Parser::ParseSum, Kind::kChoice); }

  std::vector<Term> ParseOperands(std::string_view close) {
    std::vector<Term> operands;
    while (!Accept(close)) {
      if (!operands.empty() && !Accept(",")) Expected(StrCat("',' or '", close, '\''));
      operands.push_back(ParseTerm());
    }
    return operands;
  }

  static constexpr size_t kMaxStatements = 256;

  const std::string& path_;
  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace

RuleFile ParseRules(std::string_view text, const std::string& path, std::span<const NamedPattern> library) {
  return Parser(text, path).ParseFile(library);
}

}  // namespace graphweld
