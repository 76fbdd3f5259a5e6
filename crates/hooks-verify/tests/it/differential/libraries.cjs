// Signs and verifies requests with a provider's own package from npm.
//
// Arguments: the scheme's name, and the current Unix time. Each input line is a JSON request. Each
// output line is the value of its signature header, or whether it is valid. Where a package cannot
// sign, the signature is computed as the provider documents it.

const crypto = require("node:crypto");
const net = require("node:net");
const querystring = require("node:querystring");

const [scheme, nowText] = process.argv.slice(1);
const now = Number(nowText);
Date.now = () => now * 1000;
// Zoom's receiver logs each request to standard output.
console.debug = () => {};
net.Socket.prototype.connect = () => {
  console.error(`the ${scheme} package opened a connection`);
  process.exit(1);
};

const computeHmac = (key, text) => crypto.createHmac("sha256", key).update(text).digest("hex");

/** Whether `verify`, which reports a rejection by throwing, accepts. */
function completes(verify) {
  try {
    verify();
    return true;
  } catch {
    return false;
  }
}

const loaders = {
  discord() {
    const { verifyKey } = require("discord-interactions");
    const PKCS8_PREFIX = "302e020100300506032b657004220420";
    return {
      sign({ key, time, body }) {
        const privateKey = { key: Buffer.from(PKCS8_PREFIX + key, "hex"), format: "der", type: "pkcs8" };
        return crypto.sign(null, Buffer.from(time + body), privateKey).toString("hex");
      },
      verify: ({ key, headers, body }) =>
        verifyKey(body, headers["x-signature-ed25519"], headers["x-signature-timestamp"], key),
    };
  },

  async github() {
    // The package has no CommonJS entry point, and `import` ignores NODE_PATH.
    const { sign, verify } = await import(`${process.env.NODE_PATH}/@octokit/webhooks-methods/dist-node/index.js`);
    return {
      sign: ({ key, body }) => sign(key, body),
      verify: ({ key, headers, body }) => verify(key, body, headers["x-hub-signature-256"]),
    };
  },

  async linear() {
    const { LinearWebhookClient } = await import(`${process.env.NODE_PATH}/@linear/sdk/dist/webhooks/index.mjs`);
    return {
      sign: ({ key, body }) => computeHmac(key, body),
      verify: ({ key, headers, body }) =>
        completes(() => new LinearWebhookClient(key).verify(Buffer.from(body), headers["linear-signature"])),
    };
  },

  svix() {
    const { Webhook } = require("svix");
    return {
      sign: ({ key, id, time, body }) => new Webhook(key).sign(id, new Date(time * 1000), body),
      verify: ({ key, headers, body }) => completes(() => new Webhook(key).verify(body, headers)),
    };
  },

  twilio() {
    const twilio = require("twilio");
    const getAlgorithm = (headers) => twilio.getSignatureAlgorithm(headers["x-twilio-webhooks-signature-settings"]);
    const hasBodyHash = (url) => url.includes("bodySHA256");
    return {
      sign({ key, url, headers, body }) {
        const form = hasBodyHash(url) ? {} : querystring.parse(body);
        return twilio.getExpectedTwilioSignature(key, url, form, getAlgorithm(headers));
      },
      verify({ key, url, headers, body }) {
        const signature = headers["x-twilio-signature"];
        return hasBodyHash(url)
          ? twilio.validateRequestWithBody(key, signature, url, body, getAlgorithm(headers))
          : twilio.validateRequest(key, signature, url, querystring.parse(body), getAlgorithm(headers));
      },
    };
  },

  // Twitch publishes no package, so this follows its EventSub documentation.
  twitch() {
    const getTimestamp = (headers) => headers["twitch-eventsub-message-timestamp"];
    const sign = ({ key, headers, body }) =>
      `sha256=${computeHmac(key, headers["twitch-eventsub-message-id"] + getTimestamp(headers) + body)}`;
    return {
      sign,
      verify: (request) =>
        sign(request) === request.headers["twitch-eventsub-message-signature"] &&
        Date.now() - Date.parse(getTimestamp(request.headers)) <= 600_000,
    };
  },

  zoom() {
    const { AwsLambdaReceiver } = require("@zoom/rivet/users");
    return {
      sign: ({ key, time, body }) => `v0=${computeHmac(key, `v0:${time}:${body}`)}`,
      async verify({ key, headers, body }) {
        const handle = new AwsLambdaReceiver({ webhooksSecretToken: key }).start();
        return (await handle({ headers, body }, {})).statusCode === 200;
      },
    };
  },
};

async function main() {
  const actions = await loaders[scheme]();
  let pending = "";
  // `readline` would also split at U+2028, which JSON does not escape.
  for await (const chunk of process.stdin.setEncoding("utf8")) {
    const lines = (pending + chunk).split("\n");
    pending = lines.pop();
    for (const request of lines.map((line) => JSON.parse(line))) {
      console.log(JSON.stringify(await actions[request.action](request)));
    }
  }
}

main();
