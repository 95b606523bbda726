//: Value
// An address or a number, which converts to whichever type a function takes.
struct Value {
  Value() = default;
  template <class T> Value(T value) : bits((uintptr_t)value) {}
  template <class T, class = std::enable_if_t<std::is_scalar_v<T>>>
  operator T() const { return (T)bits; }
  template <class T> Value operator+(T offset) const { return bits + offset; }
  uintptr_t bits = 0;
};

//: out
// Where a function is to put an address.
static Value out(Value &address) { return &address.bits; }

//: unused
static Value unused() {
  static uintptr_t ignored;
  return &ignored;
}

//: SET_UP
#define SET_UP(call) set_up(#call, call)
static void set_up(const char *text, Result result) {
  if (result == OK) return;
  printf("cannot set up: %s returned %s\n", text, result_name(result));
  exit(2);
}

//: CHECK EXPECT report_signal
// CHECK makes a call that succeeded in the recording, and EXPECT one that failed.
#define CHECK(number, ...) EXPECT(number, OK, __VA_ARGS__)
#define EXPECT(number, recorded, ...) \
  (in_flight = "call " #number ": " #__VA_ARGS__, check(__VA_ARGS__, recorded))
static const char *volatile in_flight = "outside any call";
static int failures, differences;
static void check(Result result, Result recorded) {
  if (result == NOT_READY) result = OK;
  if (result == OK && recorded == OK) return;
  failures += result != OK;
  differences += result != recorded;
  printf("%.*s returned %s", (int)strcspn(in_flight, "("), in_flight, result_name(result));
  printf(result == recorded ? ", as recorded\n" : "; recorded: %s\n", result_name(recorded));
}
static void report_signal(int number) {
  char line[200];
  const char *what = number == SIGTERM ? "did not return" : "crashed";
  int name = (int)strcspn(in_flight, "(");
  if (write(1, line, snprintf(line, sizeof line, "%.*s %s\n", name, in_flight, what)) < 0) _exit(1);
  signal(number, SIG_DFL);
  raise(number);
}

//: verdict
// A verdict's nodes are sought in the graphs that it is about, newest first, since a runtime
// gives a new node the address of a destroyed one.
struct NamedNodes { int graph; Node *nodes; int count; };
using Graphs = std::initializer_list<NamedNodes>;
#define NODES_OF(n) {n, graph##n##_nodes, (int)(sizeof graph##n##_nodes / sizeof(Node))}
static void describe(char *text, const char *role, Node node, Graphs graphs) {
  if (!node) return;
  text += strlen(text);
  sprintf(text, " %s a node without a name", role);
  for (const NamedNodes &each : graphs)
    for (int i = each.count - 1; i >= 0; i--)
      if (each.nodes[i] == node) return (void)sprintf(text, " %s graph %d node %d", role, each.graph, i);
}
static void verdict(unsigned result, Node error_node, Node from_node, Graphs graphs, const char *recorded) {
  static const char *names[] = {
      "SUCCESS", "ERROR", "TOPOLOGY_CHANGED", "NODE_TYPE_CHANGED", "FUNCTION_CHANGED",
      "PARAMETERS_CHANGED", "NOT_SUPPORTED", "UNSUPPORTED_FUNCTION_CHANGE", "ATTRIBUTES_CHANGED"};
  char text[200];
  sprintf(text, "%s", result < sizeof names / sizeof *names ? names[result] : "another verdict");
  if (result) describe(text, "at", error_node, graphs);
  if (result) describe(text, "from", from_node, graphs);
  differences += strcmp(text, recorded) != 0;
  printf("%.*s: verdict %s", (int)strcspn(in_flight, ":"), in_flight, text);
  printf(strcmp(text, recorded) ? "; recorded: %s\n" : ", as recorded\n", recorded);
}

//: arguments
// A kernel's argument: a value, or its bytes in hexadecimal. Zeros follow it, as padding.
struct Argument {
  template <class T> Argument(T value) : bytes(calloc(1, 256)) { memcpy(bytes, &value, sizeof value); }
  Argument(const char *hex) : bytes(calloc(1, strlen(hex))) {
    for (size_t i = 0; hex[2 * i]; i++) {
      char digits[] = {hex[2 * i], hex[2 * i + 1], 0};
      ((char *)bytes)[i] = (char)strtol(digits, nullptr, 16);
    }
  }
  void *bytes;
};
// The result lasts until the next call.
static void **arguments(std::initializer_list<Argument> list) {
  static void *pointers[32768];
  for (size_t i = 0; pointers[i]; i++) free(pointers[i]), pointers[i] = nullptr;
  for (size_t i = 0; i < list.size(); i++) pointers[i] = list.begin()[i].bytes;
  return pointers;
}

//: Attribute
// Laid out as a launch attribute.
struct Attribute {
  Value id;
  union { unsigned words[16]; Event event; } value;
};

//: do_nothing
static void do_nothing(void *) {}

//: host_memory
static Value host_memory(size_t size) {
  void *memory = aligned_alloc(4096, (size / 4096 + 1) * 4096);
  if (!memory) puts("cannot set up: out of memory"), exit(2);
  return memory;
}

//: copy_of
// A copy of a graph lists its nodes as its original does.
static Node copy_of(Node node, Graph original, Graph copy) {
  size_t count = 0;
  SET_UP(API(GraphGetNodes)(original, nullptr, &count));
  Node *nodes = (Node *)calloc(2 * count + 1, sizeof(Node)), found = nullptr;
  SET_UP(API(GraphGetNodes)(original, nodes, &count));
  SET_UP(API(GraphGetNodes)(copy, nodes + count, &count));
  for (size_t i = 0; i < count; i++)
    if (nodes[i] == node) found = nodes[count + i];
  free(nodes);
  return found;
}

//: child_graph
static Graph child_graph(Node node) {
  Graph graph = nullptr;
  SET_UP(API(GraphChildGraphNodeGetGraph)(node, &graph));
  return graph;
}

//: on_thread
// What a capture allows depends on the thread. The calls still run one at a time, in order.
#include <pthread.h>
#include <semaphore.h>
static void enter_thread();
struct Worker { pthread_t thread; sem_t start, done; void (*calls)(); };
static void *work(void *argument) {
  Worker *worker = (Worker *)argument;
  for (enter_thread();; sem_post(&worker->done)) {
    while (sem_wait(&worker->start)) {}
    worker->calls();
  }
  return nullptr;
}
static void on_thread(Worker &worker, void (*calls)()) {
  if (!worker.calls) {
    sem_init(&worker.start, 0, 0);
    sem_init(&worker.done, 0, 0);
    if (pthread_create(&worker.thread, nullptr, work, &worker)) puts("cannot set up: no thread"), exit(2);
  }
  worker.calls = calls;
  sem_post(&worker.start);
  while (sem_wait(&worker.done)) {}
}
