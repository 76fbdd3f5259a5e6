// Svix's JavaScript SDK, unmodified, against the server at HOOKS_URL.

const assert = require("node:assert/strict");
const { generateKeyPairSync } = require("node:crypto");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { text } = require("node:stream/consumers");
const { setTimeout: sleep } = require("node:timers/promises");
const { Svix, Webhook, messageInRaw } = require("svix");

const TIMEOUT_MS = 60_000;
const SECRET = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0";
const since = new Date(Date.now() - 60_000);

const inboxes = { "/a": [], "/flaky": [], "/ops": [] };
const statuses = { "/flaky": 500, "/gone": 410 };
const receiver = createServer(async (request, response) => {
  const body = await text(request);
  response.statusCode = statuses[request.url] ?? 200;
  response.end("ok");
  if (response.statusCode === 200) inboxes[request.url].push({ body, headers: request.headers });
});

const client = (token) => new Svix(token, { serverUrl: process.env.HOOKS_URL });
const svix = client(process.env.HOOKS_TOKEN);
const url = (path) => `http://127.0.0.1:${receiver.address().port}${path}`;
const column = (page, field) => page.data.map((entry) => entry[field]);
const assertRejected = (code, call) => assert.rejects(call, (e) => e.code === code && !!e.body.detail);
const publish = (app, fields) =>
  svix.message.create(app, { eventType: "order.paid", payload: { n: "é" }, ...fields });

async function waitUntil(read) {
  for (const deadline = Date.now() + TIMEOUT_MS; Date.now() < deadline; await sleep(50)) {
    const value = await read();
    if (value) return value;
  }
  assert.fail(`it never happened: ${read}`);
}

async function receive(path) {
  const request = await waitUntil(() => inboxes[path].shift());
  new Webhook(SECRET).verify(request.body, request.headers);
  return request;
}

async function createApplication(uid, path, fields) {
  await svix.application.create({ name: uid, uid });
  return svix.endpoint.create(uid, { url: url(path), uid: "ep", secret: SECRET, ...fields });
}

async function checkApplications() {
  const apps = svix.application;
  const fields = { name: "A", uid: "a", metadata: { k: "v" } };
  const created = await apps.create(fields, { idempotencyKey: "k" });
  assert.deepEqual(await apps.create(fields, { idempotencyKey: "k" }), created);
  assert.deepEqual(await apps.getOrCreate(fields), await apps.get("a"));
  await assertRejected(409, apps.create(fields));
  await assertRejected(422, apps.create({ name: "A", throttleRate: 5 }));
  await apps.upsert("b/ü", { name: "B" });

  const first = await apps.list({ limit: 1 });
  const second = await apps.list({ iterator: first.iterator });
  assert.deepEqual([column(first, "uid"), second.data, second.done], [["b/ü"], [created], true]);
  assert.deepEqual((await apps.list({ iterator: second.prevIterator })).data, first.data);

  const patched = await apps.patch("a", { uid: null });
  assert.deepEqual([patched.uid, patched.metadata], [null, { k: "v" }]);
  await apps.delete(created.id);
  await assertRejected(404, apps.get(created.id));
}

async function checkEventTypes() {
  const types = svix.eventType;
  const schemas = { 1: { type: "object", examples: [{ n: 1 }] } };
  const fields = { name: "order.paid", description: "Paid", schemas };
  assert.deepEqual(await types.create(fields), await types.get("order.paid"));
  await assertRejected(409, types.create(fields));
  assert.deepEqual((await types.patch("order.paid", { deprecated: true })).schemas, schemas);
  await types.upsert("old", { description: "Old" });
  await types.delete("old");
  assert.deepEqual(column(await types.list({ withContent: true }), "schemas"), [schemas]);
  assert.equal((await types.create({ name: "old", description: "Back" })).archived, false);
}

async function checkEndpoints() {
  const ep = svix.endpoint;
  const created = await createApplication("e", "/a", { channels: ["eu"], throttleRate: 100 });
  assert.deepEqual((await ep.list("e")).data, [await ep.get("e", "ep")]);
  const patched = await ep.patch("e", "ep", { channels: null });
  assert.deepEqual([patched.channels, patched.throttleRate], [null, 100]);
  assert.equal((await ep.upsert("e", "ep", { url: url("/a") })).id, created.id);

  await ep.setHeaders("e", "ep", { headers: { "X-Old": "1", Authorization: "t" } });
  await ep.patchHeaders("e", "ep", { headers: { "x-new": "2" }, deleteHeaders: ["X-Old"] });
  const shown = { headers: { "x-new": "2" }, sensitive: ["authorization"] };
  assert.deepEqual(await ep.getHeaders("e", "ep"), shown);

  const transformation = { code: "function handler(w) { return w }", enabled: true, variables: { a: "b" } };
  await ep.transformation.patch("e", "ep", transformation);
  assert.partialDeepStrictEqual(await ep.transformation.get("e", "ep"), transformation);

  await ep.rotateSecret("e", "ep", { gracePeriodSeconds: 600 });
  const { key } = await ep.getSecret("e", "ep");
  assert.notEqual(key, SECRET);
  await ep.sendExample("e", "ep", { eventType: "order.paid" });
  const { body, headers } = await receive("/a");
  new Webhook(key).verify(body, headers);
  assert.deepEqual([JSON.parse(body), headers.authorization], [{ n: 1 }, "t"]);
  assert.throws(() => new Webhook(key).verify(`${body} `, headers));
  await ep.delete("e", "ep");
  await assertRejected(404, ep.get("e", created.id));
}

async function checkAuthentication() {
  // The application gets no message, so its URLs are never contacted.
  const ep = svix.endpoint;
  await svix.application.create({ name: "Auth", uid: "auth" });
  await ep.create("auth", { url: "https://127.0.0.1/hooks", uid: "ep" });
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const secretBase64 = privateKey.export({ type: "pkcs8", format: "der" }).toString("base64");
  const jwtParams = { secretBase64, signingAlgorithm: "RS256", secretId: "key-1", tokenExpirySecs: 60 };
  const config = {
    grantType: "refreshToken",
    authMethod: "clientSecretJwt",
    clientId: "shop",
    tokenUrl: "https://127.0.0.1/token",
  };
  await ep.setOauthConfig("auth", "ep", { ...config, jwtParams, refreshToken: "refresh" });
  assert.partialDeepStrictEqual(await ep.getOauthConfig("auth", "ep"), { enabled: true, config });
  await ep.deleteOauthConfig("auth", "ep");
  assert.equal((await ep.getOauthConfig("auth", "ep")).enabled, false);

  await ep.setMtlsConfig("auth", "ep", { identity: process.env.CLIENT_IDENTITY });
  assert.deepEqual(await ep.getMtlsConfig("auth", "ep"), { enabled: true, config: {} });
  await ep.deleteMtlsConfig("auth", "ep");
  assert.equal((await ep.getMtlsConfig("auth", "ep")).enabled, false);
}

async function checkMessages() {
  const { message: msg, messageAttempt: log } = svix;
  const endpoint = await createApplication("m", "/a");
  assert.equal((await msg.precheck("m", { eventType: "x" })).active, true);
  const sent = await publish("m", { eventId: "one", channels: ["eu"] });
  const first = await receive("/a");
  assert.deepEqual([first.body, first.headers["webhook-id"]], ['{"n":"é"}', sent.id]);
  await assertRejected(409, publish("m", { eventId: "one" }));
  await assertRejected(422, publish("m", { tags: ["t"] }));
  assert.deepEqual((await msg.get("m", "one", { withContent: true })).payload, { n: "é" });

  await msg.create("m", messageInRaw("raw", "<a> b\r\n", "text/xml"));
  const raw = await receive("/a");
  assert.deepEqual([raw.body, raw.headers["content-type"]], ["<a> b\r\n", "text/xml"]);
  const deliverAt = new Date(Date.now() + 400 * 86_400_000);
  const later = await publish("m", { deliverAt });
  assert.deepEqual(column(await msg.list("m", { channel: "eu", after: since }), "id"), [sent.id]);

  const attempt = await waitUntil(async () => (await log.listByMsg("m", "one")).data[0]);
  assert.deepEqual([attempt.status, attempt.statusText], [0, "success"]);
  assert.equal((await log.get("m", "one", attempt.id)).response, "ok");
  const filtered = { withMsg: true, channel: "eu", status: 0, statusCodeClass: 200 };
  assert.equal((await log.listByEndpoint("m", "ep", filtered)).data[0].msg.eventId, "one");
  const [destination] = (await log.listAttemptedDestinations("m", later.id)).data;
  assert.deepEqual([destination.id, destination.nextAttempt], [endpoint.id, deliverAt]);
  const pending = await log.listAttemptedMessages("m", "ep", { status: 1, eventTypes: ["order.paid"] });
  assert.deepEqual(column(pending, "id"), [later.id]);

  await log.resend("m", "one", "ep");
  assert.equal((await receive("/a")).headers["webhook-id"], sent.id);
  await msg.expungeContent("m", "one");
  assert.deepEqual((await msg.get("m", "one", { withContent: true })).payload, { expired: true });
  const { results } = await msg.bulkExpungeContent("m", { ids: [later.id, "x"] });
  assert.deepEqual(results, { [later.id]: "expunged", x: "not-found" });
}

async function checkOperationalWebhooksAndReplays() {
  const ops = svix.operationalWebhook.endpoint;
  const created = await ops.create({ url: url("/a"), uid: "ops" });
  await ops.upsert("ops", { url: url("/ops"), eventTypes: ["endpoint.disabled"] });
  assert.deepEqual((await ops.list()).data, [await ops.get(created.id)]);
  await ops.rotateSecret("ops", { key: SECRET });
  assert.equal((await ops.getSecret("ops")).key, SECRET);
  await ops.setHeaders("ops", { headers: { "x-a": "1" } });
  assert.deepEqual((await ops.getHeaders("ops")).headers, { "x-a": "1" });

  const ep = svix.endpoint;
  await createApplication("r", "/flaky", { eventTypes: ["order.paid"] });
  const gone = await createApplication("g", "/gone");
  const [failed, missed] = [await publish("r"), await publish("r", { eventType: "other" })];
  await publish("g");
  const { type, data } = JSON.parse((await receive("/ops")).body);
  assert.deepEqual([type, data.endpointId], ["endpoint.disabled", gone.id]);
  await ops.delete("ops");
  await waitUntil(async () => (await ep.getStats("r", "ep", { since })).fail === 1);

  statuses["/flaky"] = 200;
  await ep.patch("r", "ep", { eventTypes: null });
  for (const [method, filter, expected] of [
    ["recover", {}, failed],
    ["replayMissing", {}, missed],
    ["bulkReplay", { eventTypes: ["order.paid"], status: 0 }, failed],
  ]) {
    const task = await ep[method]("r", "ep", { since, ...filter });
    assert.equal((await receive("/flaky")).headers["webhook-id"], expected.id);
    await waitUntil(async () => (await svix.backgroundTask.get(task.id)).status === "finished");
    await waitUntil(async () => (await ep.getStats("r", "ep")).pending === 0);
  }
  const recoveries = await svix.backgroundTask.list({ task: "endpoint.recover" });
  assert.deepEqual(column(recoveries, "data").map((one) => one.messagesSent), [1]);
  assert.deepEqual(inboxes["/flaky"], []);
}

async function checkPortalTokens() {
  const customer = async (request) =>
    client((await svix.authentication.appPortalAccess("m", request)).token);
  const viewer = await customer({ capabilities: ["ViewBase"] });
  assert.equal((await viewer.endpoint.list("m")).data.length, 1);
  await assertRejected(403, viewer.endpoint.getSecret("m", "ep"));
  await assertRejected(404, viewer.endpoint.list("r"));
  await viewer.authentication.logout();
  await assertRejected(401, viewer.endpoint.list("m"));

  const manager = await customer({ sessionId: "s" });
  assert.equal((await manager.endpoint.getSecret("m", "ep")).key, SECRET);
  await svix.authentication.expireAll("m", { sessionIds: ["s"] });
  await assertRejected(401, manager.endpoint.list("m"));
}

async function main() {
  await once(receiver.listen(0, "127.0.0.1").unref(), "listening");
  await svix.health.get();
  await checkApplications();
  await checkEventTypes();
  await checkEndpoints();
  await checkAuthentication();
  await checkMessages();
  await checkOperationalWebhooksAndReplays();
  await checkPortalTokens();
  receiver.closeAllConnections();
}

main();
