#include "client/cli/command_line.h"

#include <cstdio>
#include <cstring>

#include <CLI/CLI.hpp>
#include <absl/strings/numbers.h>

#include "client/cli/commands.h"
#include "kernels/core/errors.h"
#include "tensord/client.h"

namespace tensord {
namespace {

constexpr const char* kOperandHelp = R"(Operands:
  x.npy                  A file: .npy, .npz, .safetensors, .json, .csv or .tsv
  model.npz:w            The tensor w of an .npz or .safetensors file
  float32:x.csv          A text file, read as that dtype
  -                      Standard input, in any of those formats or as tensorctl prints it
  '[[1, 2], [3, 4]]'     A JSON array: bool, int64, float64 or complex128, by its look
  'float32:[1, nan]'     The same in a dtype of your choice
  0.5  -3  true  1+2j    A scalar, which takes its dtype from the tensors beside it
  float32:0.5            A tensor of rank 0
  @w                     The session's tensor named w
  none                   An optional operand that is left out

Dtypes:
  bool int8 int16 int32 int64 uint8 uint16 uint32 uint64
  float16 bfloat16 float32 float64 complex64 complex128
)";

constexpr const char* kRunExamples = R"(
Examples:
  tensorctl run sin x.npy -o y.npy
  tensorctl run top_k scores.csv -a k=3 -o best.npz
  tensorctl run multiply 'float32:[1, 2, 3]' 0.5
  tensorctl run reshape x.npy -a shape=2,-1
  tensorctl run cast '[0.5, 300]' -a dtype=uint8
  tensorctl run multiply @w 2 --store-as y)";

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

constexpr const char* kCallHelp = R"(
Give one operand per input of the model, in order or as NAME=OPERAND. Text is read as the dtype that
the model declares. `tensorctl models` lists the server's models.

Examples:
  tensorctl call resnet images.npy -o scores.npy
  tensorctl call minilm/2 input_ids=ids.csv attention_mask=mask.csv token_type_ids=types.csv
  tensorctl call model.onnx '[[1, 2, 3]]'
  tensorctl explain resnet 'float32[8, 3, 224, 224]')";

constexpr const char* kStreamHelp =
    R"(Each line is a run, graph or call command. All are checked, and their files read, before the first
is sent. They run in order, each in one message:

  run tile '[1, 2]' -a repetitions=3 --store-as x
  run multiply @x 0.5 --release x)";

constexpr const char* kSessionHelp =
    R"(A session holds named tensors in the server's memory, until it is closed or its lease ends:

  export TENSORD_SESSION=$(tensorctl open --lease 1h)
  tensorctl upload w weights.npy
  tensorctl run sin @w --store-as y
  tensorctl download y -o y.npy
  tensorctl close)";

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
std::vector<std::string> Words(const std::vector<std::string>& typed) {
  std::vector<std::string> words;
  for (const std::string& word : typed) {
    if (word.size() > 2 && word[0] == '-' && std::strchr("adost", word[1]) != nullptr) {
      if (word[2] != '=') {
        throw CLI::ValidationError(word,
                                   "a long flag takes two dashes, and a value a space before it");
      }
      words.insert(words.end(), {word.substr(0, 2), word.substr(3)});
    } else if (word != "--") {
      words.push_back(word);
    }
  }
  return {words.rbegin(), words.rend()};
}

void AddSeconds(CLI::App& app, const char* name, double& seconds, const char* help) {
  app.add_option(name, seconds, help)->type_name("SECONDS")->check([](const std::string& text) {
    double value = 0;
    const bool valid = text.find_first_not_of("0123456789.") == text.npos &&
                       absl::SimpleAtod(text, &value) && value < 1e7;
    return valid ? "" : "expected a number of seconds, not " + Quote(text);
  });
}

// With or without the @ that it has as an operand.
CLI::Option* AsTensorName(CLI::Option* option) {
  return option->type_name("NAME")->transform([](const std::string& name) {
    if (name == kTemporary) throw CLI::ValidationError("a tensor may not be named " + name);
    if (name.find(',') != std::string::npos) {
      throw CLI::ValidationError("expected one name, with no comma, not " + name);
    }
    return name.starts_with('@') ? name.substr(1) : name;
  });
}

// Variables are read once, for the program, so that a flag before the command wins over them too.
void AddConnectionFlags(CLI::App& app, CommandLine& line) {
  const auto add = [&](CLI::Option* option, const char* type, const char* variable) {
    option->type_name(type)->group("Connection");
    if (app.get_parent() == nullptr) option->envname(variable);
  };
  add(app.add_option("-s,--server", line.server,
                     "HOST:PORT or unix:PATH (default: 127.0.0.1:50051)"),
      "ADDRESS", "TENSORD_SERVER");
  add(app.add_option("--session", line.session, "As printed by `tensorctl open`"), "ID",
      "TENSORD_SESSION");
  add(app.add_option("--token-file", line.token_file,
                     "Holds the bearer token (default: the token is TENSORD_TOKEN)"),
      "FILE", "TENSORD_TOKEN_FILE");
  add(app.add_flag("--insecure", line.insecure,
                   "Send the token without TLS to a server beyond this machine"),
      "", "TENSORD_INSECURE");
  add(app.add_flag("--tls", line.tls, "Use TLS, and trust the system's authorities"), "",
      "TENSORD_TLS");
  add(app.add_option("--tls-ca", line.tls_ca, "Use TLS, and trust this authority"), "FILE",
      "TENSORD_TLS_CA");
  add(app.add_option("--client-cert", line.client_cert, "For mutual TLS"), "FILE",
      "TENSORD_CLIENT_CERT");
  add(app.add_option("--client-key", line.client_key, "The key of that certificate"), "FILE",
      "TENSORD_CLIENT_KEY");
  add(app.add_option("--retries", line.retries,
                     "Of a call, if the server is gone or busy (default: 6)"),
      "N", "TENSORD_RETRIES");
}

CLI::App& AddCommand(CLI::App& app, CommandLine& line, const char* name, const char* help,
                     Command command) {
  CLI::App* sub = app.add_subcommand(name, help);
  sub->callback([&line, sub, command] {
    line.name = sub->get_name();
    line.command = command;
    line.operands = OperandsOf(*sub);
    if (line.format && line.outputs.empty()) line.outputs = {"-"};
  });
  return *sub;
}

void TakeOperands(CLI::App& command, CommandLine& line) {
  // As positional arguments, CLI11 would split [1, 2] at its comma and refuse -inf.
  command.allow_extras();
  command.formatter(std::make_shared<WithOperands>());
  command
      .add_option("-d,--device", line.device,
                  "cpu, cuda or cuda:N (default: the operands', else the server's)")
      ->type_name("NAME");
  command
      .add_option("--header-lines", line.table.header_lines,
                  "How many lines come before a table's numbers (default: a row of names, if any)")
      ->type_name("N");
  command
      .add_option_function<std::string>(
          "--decimal",
          [&line](const std::string& mark) { line.table.decimal = mark == "point" ? '.' : ','; },
          "A table's decimal mark (default: the one that its numbers show)")
      ->check(CLI::IsMember({"point", "comma"}));
}

void TakeOutputs(CLI::App& command, CommandLine& line) {
  AddList(command, "-o,--output", line.outputs,
          "Write the format that the name says; one per result, or one archive for all")
      ->type_name("FILE");
  command
      .add_option_function<std::string>(
          "--format", [&line](const std::string& name) { line.format = FormatOf('.' + name); },
          "Write this format to standard output, or to a file whose name says none")
      ->check(CLI::IsMember(std::vector<std::string>(kFormatNames.begin(), kFormatNames.end())));
}

void AddRunCommands(CLI::App& app, CommandLine& line) {
  CLI::App& run = AddCommand(app, line, "run", "Run one op", Run);
  run.add_option("op", line.subject, "As listed by `tensorctl ops`")->required();
  run.footer(std::string(kOperandHelp) + kRunExamples);
  AddList(run, "-a,--attribute", line.attributes, "Such as shape=2,3 or dtype=float16")
      ->type_name("NAME=VALUE");
  CLI::App& graph = AddCommand(app, line, "graph", "Run a graph", Run);
  graph.add_option("file", line.subject, "The graph; - for standard input")->required();
  graph.footer(std::string(kOperandHelp) + kGraphHelp);
  CLI::App& call =
      AddCommand(app, line, "call", "Run a model of the server, or an .onnx file", Run);
  call.add_option("model", line.subject, "NAME, NAME/VERSION or FILE.onnx")->required();
  call.footer(std::string(kOperandHelp) + kCallHelp);
  for (CLI::App* sub : {&run, &graph, &call}) {
    TakeOperands(*sub, line);
    TakeOutputs(*sub, line);
    AsTensorName(
        AddList(*sub, "--store-as", line.store_as, "Keep a result in the session; one per result"));
    AsTensorName(AddList(*sub, "--release", line.release,
                         "Drop a tensor of the session, even if the call fails"));
    sub->add_option("--inline-limit", line.inline_limit,
                    "Also print stored results of up to this size")
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
        ->type_name("SIZE");
    sub->add_flag("--stats", line.stats, "Show the device and the server's timings");
  }
}

void AddSessionCommands(CLI::App& app, CommandLine& line) {
  const auto add = [&](const char* name, const char* help, Command command) {
    return AddCommand(app, line, name, help, command).footer(kSessionHelp)->group("Sessions");
  };
  CLI::App* open = add("open", "Open a session, and print its id", OpenSession);
  open->add_option("id", line.subject,
                   "16 to 128 characters (default: random). An open one keeps its tensors");
  const std::map<std::string, double> units = {
      {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
  open->add_option("--lease", line.lease,
                   "How long it outlives its last use, such as 90s or 2h (default: the server's)")
      ->transform(CLI::AsNumberWithUnit(units).description(""))
      ->check(CLI::Range(1e-3, 1e9).description(""))
      ->type_name("TIME");
  CLI::App* upload = add("upload", "Store a tensor of any size", UploadTensor);
  TakeOperands(*upload, line);
  CLI::App* download = add("download", "Fetch a tensor of any size", DownloadTensor);
  TakeOutputs(*download, line);
  for (CLI::App* sub : {upload, download}) {
    AsTensorName(sub->add_option("name", line.subject, "The tensor's name"))->required();
  }
  add("list", "List the session's tensors", ListTensors)
      ->add_flag("--shared", line.shared, "List the server's preloaded ones, with no session");
  AsTensorName(add("release", "Drop tensors", ReleaseTensors)
                   ->add_option("names", line.release, "Unknown ones are ignored"))
      ->required();
  add("close", "Close the session, and drop all its tensors", CloseSession);
}

void AddOtherCommands(CLI::App& app, CommandLine& line) {
  CLI::App& stream =
      AddCommand(app, line, "stream", "Run many ops and graphs, pipelined", RunStream);
  stream.add_option("file", line.subject, "The commands (default: standard input)");
  stream.add_flag("--keep-going", line.keep_going, "Run the lines after one that failed");
  stream.footer(kStreamHelp);
  CLI::App& explain =
      AddCommand(app, line, "explain", "Show how a graph or a model would run, without running it",
                 ExplainGraph);
  explain
      .add_option("graph", line.subject, "Its file, - for standard input, or a model as for `call`")
      ->required();
  explain.add_flag("--dot", line.dot, "Print the plan for Graphviz");
  explain.footer(std::string(kOperandHelp) + kGraphHelp);
  TakeOperands(explain, line);
  AddCommand(app, line, "ops", "List the ops, or describe one", ShowOps)
      .add_option("op", line.subject, "The op to describe");
  AddCommand(app, line, "models", "List the server's models, or describe one", ShowModels)
      .add_option("model", line.subject, "NAME or NAME/VERSION");
  AddCommand(app, line, "info", "Show the server's version, devices and limits", ShowInfo);
  AddCommand(app, line, "health", "Exit 0 if the server is serving, else 1", ShowHealth)
      .add_option("--healthz", line.healthz,
                  "Ask the server's --metrics-listen address, which needs no TLS")
      ->type_name("HOST:PORT");
}

}  // namespace

CommandLine ParseCommandLine(int argc, char** argv) {
  CommandLine line;
  CLI::App app("Runs tensor ops and graphs on a tensord server.", "tensorctl");
  app.set_version_flag("--version", "tensorctl " TENSORD_VERSION);
  app.require_subcommand(0, 1);
  AddRunCommands(app, line);
  AddOtherCommands(app, line);
  AddSessionCommands(app, line);
  AddConnectionFlags(app, line);
  constexpr const char* kJsonHelp = "Print the result as one line of JSON";
  app.add_flag("--json", line.json, kJsonHelp);
  for (CLI::App* sub : app.get_subcommands({})) {
    sub->add_flag("--json", line.json, kJsonHelp);
    AddConnectionFlags(*sub, line);
    AddSeconds(*sub, "-t,--timeout", line.timeout, "Give up on a call after this long");
  }
  app.footer("`tensorctl COMMAND --help` tells more, with examples.");
  try {
    app.parse(Words({argv + 1, argv + argc}));
  } catch (const CLI::ParseError& error) {
    // With no command, the list of commands says more than what was not understood.
    if (!app.get_subcommands().empty() ||
        dynamic_cast<const CLI::ExtrasError*>(&error) == nullptr) {
      std::exit(app.exit(error) == 0 ? 0 : 2);
    }
  }
  if (line.command == nullptr) {
    fmt::print(stderr, "{}", app.help());
    if (!app.remaining().empty()) {
      fmt::print(stderr, "tensorctl: {} is no command\n", Quote(app.remaining()[0]));
    }
    std::exit(2);
  }
  if (line.server.empty()) line.server = Client::DefaultAddress();
  return line;
}

absl::StatusOr<CommandLine> ParseStreamLine(const std::string& text) try {
  CommandLine line;
  CLI::App app;
  app.set_help_flag();
  app.require_subcommand(0, 1);
  AddRunCommands(app, line);
  std::vector<std::string> words = CLI::detail::split_up(text);
  words.erase(std::ranges::find_if(words, [](const auto& word) { return word.starts_with('#'); }),
              words.end());
  for (std::string& word : words) {  // Only older releases of CLI11 take the quotes off.
    const bool is_quoted =
        word.size() > 1 && word.front() == word.back() && (word[0] == '\'' || word[0] == '"');
    if (is_quoted) word = word.substr(1, word.size() - 2);
  }
  if (words.empty() || (words[0] != "run" && words[0] != "graph" && words[0] != "call")) {
    return Error(Reason::kMalformed, "expected `run`, `graph` or `call`, not {}", Quote(text));
  }
  app.parse(Words(words));
  return line;
} catch (const CLI::ParseError& error) {
  return Error(Reason::kMalformed, "{}", error.what());
}

}  // namespace tensord
