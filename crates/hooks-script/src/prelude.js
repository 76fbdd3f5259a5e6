// Runs in each script's context before the script. Its value is the function that calls `handler`.
// The block keeps its names out of the script's scope.
{
  const ignoreMessage = () => {};
  globalThis.console = { log: ignoreMessage, info: ignoreMessage, warn: ignoreMessage, error: ignoreMessage };

  /** @this {bigint} */
  BigInt.prototype.toJSON = function () {
    return JSON.rawJSON(this.toString());
  };

  /**
   * Reads an integer that a number would round as a BigInt.
   * @param {string} _key
   * @param {unknown} value
   * @param {{source?: string}} context
   * @returns {unknown}
   */
  const reviveInteger = (_key, value, { source }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;

  /**
   * Returns the changes as JSON, and the new payload if it has changed.
   * @param {(webhook: object) => unknown} handler
   * @param {object} webhook
   * @param {string} payloadText
   * @param {boolean} isJson Whether the payload's content type is JSON.
   * @param {boolean} hasLongInteger
   * @returns {Promise<[string, string]>}
   */
  async (handler, webhook, payloadText, isJson, hasLongInteger) => {
    webhook.payload = payloadText;
    try {
      if (isJson) webhook.payload = JSON.parse(payloadText, hasLongInteger ? reviveInteger : undefined);
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      isJson = false;
    }
    const originalText = isJson ? JSON.stringify(webhook.payload) : payloadText;

    const result = await handler(webhook);
    if (typeof result !== "object" || result === null) {
      throw new TypeError(`handler must return the webhook, and returned ${String(result)}`);
    }
    if (result.cancel) return ['{"cancel": true, "headers": {}}', ""];

    const headers = {};
    let sendsJson = isJson;
    for (const [name, value] of Object.entries(result.headers ?? {})) {
      if (value === undefined || value === null) continue;
      headers[name] = String(value);
      if (name.toLowerCase() === "content-type") sendsJson &&= /json/i.test(headers[name]);
    }
    const isText = typeof result.payload === "string" && !sendsJson;
    const newText = isText ? result.payload : JSON.stringify(result.payload);
    if (newText === undefined) throw new TypeError("handler returned a webhook with no payload");

    const changes = { cancel: false, method: result.method, url: result.url, headers };
    if (newText === originalText) return [JSON.stringify(changes), ""];
    changes.payloadFormat = isText ? "text" : "json";
    return [JSON.stringify(changes), newText.toWellFormed()];
  };
}
