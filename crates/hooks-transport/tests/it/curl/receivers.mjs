// Starts an HTTPS receiver on loopback for each entry of the JSON array in the first argument, and
// prints their ports on one line. Exits when standard input closes.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import http2 from "node:http2";
import https from "node:https";

/** Responds with the HTTP version and the size of the payload. Requires `Accept`. */
async function respond(request, response) {
  let payloadBytes = 0;
  for await (const chunk of request) payloadBytes += chunk.length;
  response.writeHead(request.headers.accept ? 200 : 406);
  response.write(`${request.httpVersion} ${payloadBytes}`);
  response.end();
}

const ports = [];
for (const { name, options } of JSON.parse(process.argv[2])) {
  const identity = { key: readFileSync(`${name}.key`), cert: readFileSync(`${name}.pem`) };
  const createServer = options.http2 ? http2.createSecureServer : https.createServer;
  const server = createServer({ ...identity, ...options }, respond).listen(0, "127.0.0.1");
  await once(server, "listening");
  ports.push(server.address().port);
}
console.log(ports.join(" "));
process.stdin.on("end", () => process.exit()).resume();
