"""Signs and verifies requests with a provider's own package from PyPI.

Arguments: the scheme's name, and the current Unix time. Each input line is a JSON request. Each
output line is the value of its signature header, or whether it is valid. Where a package cannot
sign, the signature is computed as the provider documents it.
"""

import base64
import datetime
import hmac
import json
import sys
import time
from types import SimpleNamespace

scheme, now = sys.argv[1], int(sys.argv[2])
time.time = lambda: now


class FixedDatetime(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(now, tz)


def forbid_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise SystemExit(f"the {scheme} package called {event}")


sys.addaudithook(forbid_network)


def compute_hmac(key, text):
    return hmac.digest(key.encode(), text.encode(), "sha256")


def encode_base64(data):
    return base64.b64encode(data).decode()


def completes_without(error_types, function, *arguments, **options):
    """Whether a verifier that reports a rejection as one of `error_types` accepts."""
    try:
        return function(*arguments, **options) is not False
    except error_types:
        return False


def load_gocardless():
    from gocardless_pro import errors, webhooks

    def verify(request):
        signature = request.headers.get("webhook-signature", "")
        return completes_without(errors.InvalidSignatureError, webhooks.parse, request.body, request.key, signature)

    return lambda request: compute_hmac(request.key, request.body).hex(), verify


def load_hubspot():
    from hubspot.exceptions import InvalidSignatureTimestampError
    from hubspot.utils import signature as module

    module.datetime = FixedDatetime

    def sign(request):
        timestamp = str(request.time * 1000)
        return module.Signature.get_signature(request.key, request.body, "v3", request.url, "POST", timestamp)

    def verify(request):
        return completes_without(
            InvalidSignatureTimestampError,
            module.Signature.is_valid,
            request.headers.get("x-hubspot-signature-v3", ""),
            request.key,
            request.body,
            http_uri=request.url,
            signature_version="v3",
            timestamp=request.headers.get("x-hubspot-request-timestamp"),
        )

    return sign, verify


def load_paddle():
    from paddle_billing.Notifications import PaddleSignature, Secret, Verifier

    def sign(request):
        mac = PaddleSignature.calculate_hmac(request.key, f"{request.time}:{request.body}".encode())
        return f"ts={request.time};h1={mac.hexdigest()}"

    def verify(request):
        headers = {"Paddle-Signature": request.headers.get("paddle-signature")}
        received = SimpleNamespace(headers=headers, body=request.body.encode())
        return completes_without(ValueError, Verifier().verify, received, Secret(request.key))

    return sign, verify


def load_sendgrid():
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from sendgrid.helpers.eventwebhook import EventWebhook

    def sign(request):
        key = serialization.load_der_private_key(base64.b64decode(request.key), None)
        return encode_base64(key.sign(f"{request.time}{request.body}".encode(), ec.ECDSA(hashes.SHA256())))

    def verify(request):
        signature = request.headers["x-twilio-email-event-webhook-signature"]
        timestamp = request.headers["x-twilio-email-event-webhook-timestamp"]
        verify_signature = EventWebhook(request.key).verify_signature
        return completes_without(ValueError, verify_signature, request.body, signature, timestamp)

    return sign, verify


def load_shopify():
    from shopify_app import ShopifyApp

    def verify(request):
        received = {"method": "POST", "url": request.url, "headers": request.headers, "body": request.body}
        return ShopifyApp("client", request.key).verify_webhook_req(received).ok

    return lambda request: encode_base64(compute_hmac(request.key, request.body)), verify


def load_slack():
    from slack_sdk.signature import SignatureVerifier

    return (
        lambda request: SignatureVerifier(request.key).generate_signature(timestamp=request.time, body=request.body),
        lambda request: SignatureVerifier(request.key).is_valid_request(request.body, request.headers),
    )


def load_square():
    from square.utils.webhooks_helper import verify_signature

    def verify(request):
        signature = request.headers.get("x-square-hmacsha256-signature", "")
        return verify_signature(
            request_body=request.body, signature_header=signature, signature_key=request.key, notification_url=request.url
        )

    return lambda request: encode_base64(compute_hmac(request.key, request.url + request.body)), verify


def load_standard():
    from standardwebhooks import webhooks

    webhooks.datetime = FixedDatetime

    def sign(request):
        timestamp = datetime.datetime.fromtimestamp(request.time, datetime.timezone.utc)
        return webhooks.Webhook(request.key).sign(request.id, timestamp, request.body)

    def verify(request):
        verify_request = webhooks.Webhook(request.key).verify
        return completes_without(webhooks.WebhookVerificationError, verify_request, request.body, request.headers)

    return sign, verify


def load_stripe():
    from stripe import SignatureVerificationError, Webhook, WebhookSignature

    def verify(request):
        arguments = request.body, request.headers.get("stripe-signature"), request.key, Webhook.DEFAULT_TOLERANCE
        return completes_without(SignatureVerificationError, WebhookSignature.verify_header, *arguments)

    return lambda request: WebhookSignature.generate_signature_header(request.body, request.key, request.time), verify


actions = dict(zip(["sign", "verify"], globals()[f"load_{scheme}"]()))
for line in sys.stdin.buffer:
    request = SimpleNamespace(**json.loads(line))
    print(json.dumps(actions[request.action](request)), flush=True)
