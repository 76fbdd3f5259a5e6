"""Signs or verifies one request with third-party libraries.

Usage: peer.py sign|verify v1|v2a|hmac-sha256|ed25519 KEY KEY_ID
The request is JSON on standard input. Prints the signed request, or whether it is valid.
"""

import base64
import datetime
import json
import sys

import http_message_signatures as rfc9421
import requests
import standardwebhooks
from cryptography.hazmat.primitives.asymmetric import ed25519

action, kind, key, key_id = sys.argv[1:]
request = json.load(sys.stdin)
headers, body = dict(request["headers"]), bytes(request["body"])
key_bytes = base64.b64decode(key.partition("_")[2])
COVERED = ("@method", "@target-uri", "content-type", "content-digest", "webhook-id")


class Keys(rfc9421.HTTPSignatureKeyResolver):
    def resolve_public_key(self, requested_id):
        if requested_id != key_id:
            return None
        return ed25519.Ed25519PublicKey.from_public_bytes(key_bytes) if kind == "ed25519" else key_bytes

    def resolve_private_key(self, _):
        return ed25519.Ed25519PrivateKey.from_private_bytes(key_bytes) if kind == "ed25519" else key_bytes


def build_settings():
    algorithm = rfc9421.algorithms.ED25519 if kind == "ed25519" else rfc9421.algorithms.HMAC_SHA256
    return {"signature_algorithm": algorithm, "key_resolver": Keys()}


def prepare_request():
    return requests.Request("POST", request["url"], headers=headers, data=body).prepare()


def sign():
    headers["webhook-id"] = "msg_1"
    now = datetime.datetime.now(datetime.timezone.utc)
    if kind == "v1":
        signature = standardwebhooks.Webhook(key).sign("msg_1", now, body)
    elif kind == "v2a":
        signature = standardwebhooks.WebhookAsymmetricSigner(key).sign(key_id, "msg_1", now, body)
    else:
        message = prepare_request()
        signer = rfc9421.HTTPMessageSigner(**build_settings())
        signer.sign(message, key_id=key_id, covered_component_ids=COVERED, body=body)
        return message.headers
    return headers | {"webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}


def is_valid():
    try:
        if kind == "v1":
            standardwebhooks.Webhook(key).verify(body, headers, json_parse=False)
        elif kind == "v2a":
            standardwebhooks.WebhookAsymmetric(key_id, [key]).verify(body, headers, json_parse=False)
        else:
            verifier = rfc9421.HTTPMessageVerifier(**build_settings())
            choice = {"expect_tag": "webhook", "expect_label": find_label()}
            verifier.verify(prepare_request(), require_components=COVERED, body=body, **choice)
    except (standardwebhooks.WebhookVerificationError, rfc9421.HTTPMessageSignaturesException) as error:
        print(error, file=sys.stderr)
        return False
    return True


def find_label():
    """The library checks one signature of several only when it is told which."""
    inputs = headers["signature-input"].split(", ")
    return next(member.partition("=")[0] for member in inputs if f'keyid="{key_id}"' in member)


json.dump(request | {"headers": list(sign().items())} if action == "sign" else is_valid(), sys.stdout)
