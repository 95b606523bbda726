// Runs Perfetto's engine as a browser's worker would. usage: trace_processor.js FOLDER
// Requests come on stdin and replies go to stdout, both as Perfetto's RPC stream.
const fs = require("fs"), path = require("path"), vm = require("vm");
const read = (name) => fs.readFileSync(path.join(process.argv[2], name));

class XMLHttpRequest {
  open(method, name) { this.response = read(name); }
  send() {}
}
const worker = vm.createContext({
  XMLHttpRequest, TextDecoder, TextEncoder, URL, performance, crypto, setTimeout,
  WorkerGlobalScope: class {},
  location: { href: "engine" },
  console: new console.Console(process.stderr),
  requests: fs.readFileSync(0),
  reply: (bytes) => process.stdout.write(bytes),
});
vm.runInContext("self = globalThis", worker);
vm.runInContext(read("engine_bundle.js").toString(), worker);
setTimeout(() => vm.runInContext(`
  const port = { postMessage: reply };
  onmessage({ data: port });
  port.onmessage({ data: new Uint8Array(requests) });`, worker));
