import { createHmac, timingSafeEqual } from "node:crypto";

export function isValid(secret, headers, body) {
  const [first, ...given] = (headers["webhook-signature"] ?? "").split(",");
  const sentAt = first.replace("t=", "");
  if (!(Math.abs(Date.now() / 1000 - sentAt) <= 300)) return false;
  const hmac = createHmac("sha256", secret).update(`${sentAt}.`).update(body);
  const expected = Buffer.from(`v1=${hmac.digest("hex")}`);
  return given.map((one) => Buffer.from(one))
    .some((one) => one.length === expected.length && timingSafeEqual(one, expected));
}
