// tensorctl: the command line of tensord.
#include <cstdio>
#include <cstring>
#include <regex>
#include <span>
#include <string>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "client/cli/commands.h"
#include "tensord/client.h"

namespace tensord {
namespace {

constexpr const char* kOperandHelp = R"(Operands:
  x.npy                  A NumPy file; - reads one from standard input
  '[[1, 2], [3, 4]]'     A JSON array: bool, int64, float64 or complex128, by its look
  'float32:[1, nan]'     The same in a dtype of your choice
  0.5  -3  true  1+2j    A scalar, which takes its dtype from the tensors beside it
  float32:0.5            A tensor of rank 0

Dtypes:
  bool int8 int16 int32 int64 uint8 uint16 uint32 uint64
  float16 bfloat16 float32 float64 complex64 complex128
)";

constexpr const char* kRunExamples = R"(
Examples:
  tensorctl run sin x.npy -o y.npy
  tensorctl run multiply 'float32:[1, 2, 3]' 0.5
  tensorctl run reshape x.npy -a shape=2,-1
  tensorctl run cast '[0.5, 300]' -a dtype=uint8)";

constexpr const char* kGraphHelp = R"(
Give one operand per graph input, in order or as NAME=OPERAND. The file holds a tensord.v1.Graph in
protobuf's JSON or text format, as in this g.txtpb:

  inputs: "x"
  nodes { op: "sin" inputs { name: "x" } outputs: "s" }
  nodes { op: "add" inputs { name: "s" } inputs { scalar { int_value: 1 } } outputs: "y" }
  outputs: "y"

Examples:
  tensorctl graph g.txtpb x.npy -o y.npy
  tensorctl explain g.txtpb 'x=float32[1024, 1024]'    (a type is enough to explain))";

using Command = absl::Status (*)(const CommandLine&);

// CLI11 would split a value in brackets at its commas, unless the list takes no "extra" arguments.
CLI::Option* AddList(CLI::App& app, const char* name, std::vector<std::string>& list,
                     const char* help) {
  return app.add_option(name, list, help)->allow_extra_args(false);
}

struct WithOperands final : CLI::Formatter {
  std::string make_usage(const CLI::App* app, std::string name) const override {
    std::string usage = Formatter::make_usage(app, std::move(name));
    return usage.insert(usage.size() - 1, " OPERAND...");
  }
};

std::vector<std::string> OperandsOf(const CLI::App& command) {
  std::vector<std::string> operands = command.remaining();
  for (const std::string& operand : operands) {
    if (operand.starts_with("--") ||
        (operand.size() == 2 && operand[0] == '-' && operand[1] > '9')) {
      throw CLI::ExtrasError({operand});
    }
  }
  return operands;
}

// In the reverse order that CLI11 wants. It would read -o=y as the file "=y", -stats as the server
// "tats", and end the command at "--", which no operand needs.
std::vector<std::string> Words(int argc, char** argv) {
  std::vector<std::string> words;
  for (const std::string word : std::span(argv + 1, argc - 1)) {
    if (word.size() > 2 && word[0] == '-' && std::strchr("adost", word[1]) != nullptr) {
      if (word[2] != '=')
        throw CLI::ValidationError(word,
                                   "a long flag takes two dashes, and a value a space before it");
      words.insert(words.end(), {word.substr(0, 2), word.substr(3)});
    } else if (word != "--") {
      words.push_back(word);
    }
  }
  return {words.rbegin(), words.rend()};
}

void AddCommands(CLI::App& app, CommandLine& line, Command& chosen) {
  const auto add = [&](const char* name, const char* help, Command command) {
    CLI::App* sub = app.add_subcommand(name, help);
    sub->callback([&line, &chosen, sub, command] {
      chosen = command;
      line.operands = OperandsOf(*sub);
    });
    sub->add_option("-s,--server", line.server, "HOST:PORT or unix:PATH")->type_name("ADDRESS");
    sub->add_option("-t,--timeout", line.timeout, "Give up after this long")
        ->type_name("SECONDS")
        ->check([](const std::string& text) {
          const bool valid = std::regex_match(text, std::regex(R"(\d{1,7}(\.\d*)?|\.\d+)"));
          return valid ? "" : "expected a number of seconds, not " + text;
        });
    return sub;
  };
  CLI::App* run = add("run", "Run one op", RunOp);
  CLI::App* graph = add("graph", "Run a graph", RunGraph);
  CLI::App* explain =
      add("explain", "Show how a graph would run, without running it", ExplainGraph);
  CLI::App* ops = add("ops", "List the ops, or describe one", ShowOps);
  add("info", "Show the server's version, devices and limits", ShowInfo);
  add("health", "Exit 0 if the server is serving, else 1", ShowHealth);

  ops->add_option("op", line.subject, "The op to describe");
  run->add_option("op", line.subject, "As listed by `tensorctl ops`")->required();
  run->footer(std::string(kOperandHelp) + kRunExamples);
  AddList(*run, "-a,--attribute", line.attributes, "Such as shape=2,3 or dtype=float16")
      ->type_name("NAME=VALUE");
  for (CLI::App* sub : {graph, explain}) {
    sub->add_option("file", line.subject, "The graph; - for standard input")->required();
    sub->footer(std::string(kOperandHelp) + kGraphHelp);
  }
  for (CLI::App* sub : {run, graph, explain}) {
    // As positional arguments, CLI11 would split [1, 2] at its comma and refuse -inf.
    sub->allow_extras();
    sub->formatter(std::make_shared<WithOperands>());
    sub->add_option("-d,--device", line.device, "cpu, cuda or cuda:N (default: the server's)")
        ->type_name("NAME");
  }
  for (CLI::App* sub : {run, graph}) {
    AddList(*sub, "-o,--output", line.outputs,
            "Write a .npy file and print nothing; one per result")
        ->type_name("FILE");
    sub->add_flag("--stats", line.stats, "Show the device and the server's timings");
  }
  explain->add_flag("--dot", line.dot, "Print the plan for Graphviz");
}

int Main(int argc, char** argv) {
  CommandLine line{.server = Client::DefaultAddress()};
  Command command = nullptr;
  CLI::App app("Runs tensor ops and graphs on a tensord server.", "tensorctl");
  app.set_version_flag("--version", "tensorctl " TENSORD_VERSION);
  app.add_option("-s,--server", line.server,
                 "HOST:PORT or unix:PATH (default: TENSORD_SERVER, else 127.0.0.1:50051)")
      ->type_name("ADDRESS");
  app.require_subcommand(0, 1);
  AddCommands(app, line, command);
  app.footer("`tensorctl COMMAND --help` tells more, with examples.");
  try {
    app.parse(Words(argc, argv));
  } catch (const CLI::ParseError& error) {
    // With no command, the list of commands says more than what was not understood.
    if (!app.get_subcommands().empty() ||
        dynamic_cast<const CLI::ExtrasError*>(&error) == nullptr) {
      return app.exit(error) == 0 ? 0 : 2;
    }
  }
  if (command == nullptr) {
    fmt::print(stderr, "{}", app.help());
    return 2;
  }

  const absl::Status status = command(line);
  if (status.ok()) return std::fflush(stdout) == 0 ? 0 : 1;
  fmt::print(stderr, "tensorctl: {}\n", std::string(status.message()));
  if (absl::IsUnavailable(status) && ReasonOf(status) == Reason::kUnspecified) {
    fmt::print(stderr, "No server answers at {} now. Start one with `tensord`, or use --server.\n",
               line.server);
  }
  return 1;
}

}  // namespace
}  // namespace tensord

int main(int argc, char** argv) try {
  return tensord::Main(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "tensorctl: %s\n", error.what());
  return 1;
}
