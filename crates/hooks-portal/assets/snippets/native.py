import hashlib, hmac, re, time

def is_valid(secret: str, headers, body: bytes) -> bool:
    first, *given = headers.get("webhook-signature", "").encode().split(b",")
    if not re.fullmatch(b"t=[0-9]{1,18}", first) or abs(time.time() - int(first[2:])) > 300:
        return False
    digest = hmac.digest(secret.encode(), first[2:] + b"." + body, hashlib.sha256)
    return any(hmac.compare_digest(b"v1=" + digest.hex().encode(), one) for one in given)
