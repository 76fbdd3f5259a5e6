"""Svix's Python SDK, unmodified, against the server at HOOKS_URL."""

import json
import os
import queue
import threading
import time
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from svix import api, models as m
from svix.api import message, message_attempt as attempts
from svix.api.endpoint import EndpointGetStatsOptions
from svix.api.event_type import EventTypeDeleteOptions
from svix.exceptions import HttpError, HTTPValidationError
from svix.webhooks import Webhook, WebhookVerificationError

TIMEOUT_SECONDS = 60
SECRET = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0"
START = datetime.now(timezone.utc) - timedelta(minutes=1)

inboxes = {name: queue.Queue() for name in ["/a", "/flaky", "/gone", "/ops"]}
statuses = {"/flaky": 500, "/gone": 410}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status = statuses.get(self.path, 200)
        self.send_response(status)
        self.send_header("content-length", "2")
        self.end_headers()
        self.wfile.write(b"ok")
        if status == 200:
            inboxes[self.path].put((body, dict(self.headers)))

    def log_message(self, *_):
        pass


def create_client(token):
    return api.Svix(token, api.SvixOptions(server_url=os.environ["HOOKS_URL"], timeout=TIMEOUT_SECONDS))


def get_url(path):
    return f"http://127.0.0.1:{receiver.server_port}{path}"


def receive(path, secret=SECRET):
    body, headers = inboxes[path].get(timeout=TIMEOUT_SECONDS)
    Webhook(secret).verify(body, headers)
    return body, headers


def wait_until(read):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := read()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def assert_rejected(status, call, *args):
    try:
        call(*args)
    except (HttpError, HTTPValidationError) as error:
        assert error.status_code == status and error.detail, error
    else:
        raise AssertionError(f"expected {status}")


def create_application(uid, path, **fields):
    svix.application.create(m.ApplicationIn(name=uid, uid=uid))
    return svix.endpoint.create(uid, m.EndpointIn(url=get_url(path), uid="ep", secret=SECRET, **fields))


def publish(app, event_type="order.paid", **fields):
    return svix.message.create(app, m.MessageIn(event_type=event_type, payload={"n": "é"}, **fields))


def check_applications():
    apps, new = svix.application, m.ApplicationIn(name="A", uid="a", metadata={"k": "v"})
    once = api.ApplicationCreateOptions(idempotency_key="k")
    created = apps.create(new, once)
    assert apps.create(new, once) == apps.get_or_create(new) == apps.get("a") == created
    assert_rejected(409, apps.create, new)
    assert_rejected(422, apps.create, m.ApplicationIn(name="A", throttle_rate=5))
    assert apps.upsert("b", m.ApplicationIn(name="B", uid="b")).uid == "b"

    first = apps.list(api.ApplicationListOptions(limit=1, order=m.Ordering.ASCENDING))
    second = apps.list(api.ApplicationListOptions(iterator=first.iterator, order=m.Ordering.ASCENDING))
    assert (first.data, first.done, second.data[0].uid, second.done) == ([created], False, "b", True)
    assert apps.list(api.ApplicationListOptions(exclude_apps_with_no_endpoints=True)).data == []

    patched = apps.patch("a", m.ApplicationPatch(uid=None))
    assert (patched.uid, patched.metadata) == (None, {"k": "v"})
    apps.delete(created.id)
    assert_rejected(404, apps.get, created.id)


def check_event_types():
    types, schemas = svix.event_type, {"1": {"type": "object", "examples": [{"n": 1}]}}
    new = m.EventTypeIn(name="order.paid", description="Paid", schemas=schemas)
    assert types.create(new) == types.get("order.paid")
    assert_rejected(409, types.create, new)
    assert_rejected(422, types.patch, "order.paid", m.EventTypePatch(feature_flags_query="beta"))
    assert types.patch("order.paid", m.EventTypePatch(deprecated=True)).schemas == schemas
    types.upsert("old", m.EventTypeUpsertIn(description="Old", group_name="G"))
    types.delete("old")
    assert [one.name for one in types.list().data] == ["order.paid"]
    assert types.list(api.EventTypeListOptions(include_archived=True)).data[0].archived
    types.delete("old", EventTypeDeleteOptions(expunge=True))
    assert_rejected(404, types.get, "old")


def check_endpoints():
    ep, created = svix.endpoint, create_application("e", "/a", channels=["eu"], throttle_rate=100)
    assert ep.list("e").data == [created] == [ep.get("e", "ep")]
    assert_rejected(409, ep.create, "e", m.EndpointIn(url=get_url("/a"), uid="ep"))
    assert_rejected(422, ep.create, "e", m.EndpointIn(url="ftp://127.0.0.1/"))
    assert_rejected(422, ep.patch, "e", "ep", m.EndpointPatch(channels_query="eu"))
    patched = ep.patch("e", "ep", m.EndpointPatch(channels=None))
    assert (patched.channels, patched.throttle_rate) == (None, 100)
    assert ep.upsert("e", "ep", m.EndpointUpsertIn(url=get_url("/a"))).throttle_rate is None

    ep.set_headers("e", "ep", m.EndpointHeadersIn(headers={"X-Old": "1", "Authorization": "t"}))
    ep.patch_headers("e", "ep", m.EndpointHeadersPatchIn(headers={"x-new": "2"}, delete_headers=["X-Old"]))
    shown = ep.get_headers("e", "ep")
    assert (shown.headers, shown.sensitive) == ({"x-new": "2"}, ["authorization"])

    transformation = {"code": "function handler(w) { return w }", "enabled": True, "variables": {"a": "b"}}
    ep.transformation.patch("e", "ep", m.EndpointTransformationPatch(**transformation))
    assert ep.transformation.get("e", "ep").model_dump(exclude_none=True) == transformation

    new = ep.rotate_secret("e", "ep", m.EndpointSecretRotateIn()).key
    assert ep.get_secret("e", "ep").key == new != SECRET
    ep.send_example("e", "ep", m.EventExampleIn(event_type="order.paid"))
    body, headers = receive("/a")
    Webhook(new).verify(body, headers)
    assert (json.loads(body), headers["authorization"]) == ({"n": 1}, "t")

    ep.rotate_secret("e", "ep", m.EndpointSecretRotateIn(key=SECRET, grace_period_seconds=0))
    publish("e")
    try:
        Webhook(new).verify(*receive("/a"))
        raise AssertionError("the old secret still signs")
    except WebhookVerificationError:
        pass
    ep.delete("e", "ep")
    assert_rejected(404, ep.get, "e", created.id)


def check_authentication():
    # The application gets no message, so its URLs are never contacted.
    ep = svix.endpoint
    svix.application.create(m.ApplicationIn(name="Auth", uid="auth"))
    ep.create("auth", m.EndpointIn(url="https://127.0.0.1/hooks", uid="ep"))
    shown = {
        "grant_type": m.Oauth2GrantTypeInOut.CLIENT_CREDENTIALS,
        "auth_method": m.Oauth2AuthMethodInOut.CLIENT_SECRET_BASIC,
        "client_id": "shop",
        "token_url": "https://127.0.0.1/token",
        "scopes": ["hooks"],
        "extra_params": {"audience": "api"},
        "extra_headers": {"x-realm": "eu"},
    }
    ep.set_oauth_config("auth", "ep", m.EndpointOauthConfigIn(client_secret="secret", **shown))
    assert ep.get_oauth_config("auth", "ep").config == m.EndpointOauthConfigOut(**shown)
    ep.delete_oauth_config("auth", "ep")
    assert not ep.get_oauth_config("auth", "ep").enabled

    ep.set_mtls_config("auth", "ep", m.EndpointMtlsConfigIn(identity=os.environ["CLIENT_IDENTITY"]))
    assert ep.get_mtls_config("auth", "ep").enabled
    ep.delete_mtls_config("auth", "ep")
    assert not ep.get_mtls_config("auth", "ep").enabled


def check_messages():
    msg, endpoint = svix.message, create_application("m", "/a", channels=["eu"])
    assert msg.precheck("m", m.MessagePrecheckIn(event_type="x", channels=["eu"])).active
    assert not msg.precheck("m", m.MessagePrecheckIn(event_type="x")).active
    sent = publish("m", event_id="one", channels=["eu"])
    body, headers = receive("/a")
    assert (body.decode(), headers["webhook-id"]) == ('{"n":"é"}', sent.id)
    assert_rejected(409, lambda: publish("m", event_id="one"))
    assert msg.get("m", "one") == sent

    raw = message.message_in_raw("raw", "<a> b\r\n", "text/xml")
    raw.channels = ["eu"]
    msg.create("m", raw)
    body, headers = receive("/a")
    assert (body, headers["content-type"]) == (b"<a> b\r\n", "text/xml")
    later = publish("m", "later", channels=["eu"], deliver_at=START + timedelta(days=400))
    listed = msg.list("m", api.MessageListOptions(event_types=["raw"], after=START, with_content=True))
    assert [one.payload for one in listed.data] == [{"raw": "<a> b\r\n"}]

    log = svix.message_attempt
    # A delivery counts as pending until its outcome is saved, a moment after it has arrived.
    wait_until(lambda: len(log.list_by_endpoint("m", "ep").data) == 2)
    [attempt] = log.list_by_msg("m", "one").data
    assert (attempt.status, attempt.status_text, attempt.url) == (0, "success", get_url("/a"))
    assert log.get("m", "one", attempt.id).response == "ok"
    options = attempts.MessageAttemptListByEndpointOptions(
        with_msg=True, event_types=["order.paid"], status=m.MessageStatus.SUCCESS,
        status_code_class=m.StatusCodeClass.CODE2XX,
    )
    assert [one.msg for one in log.list_by_endpoint("m", "ep", options).data] == [sent]
    [destination] = log.list_attempted_destinations("m", later.id).data
    assert (destination.id, destination.next_attempt) == (endpoint.id, later.deliver_at)
    options = attempts.MessageAttemptListAttemptedMessagesOptions(status=m.MessageStatus.PENDING)
    assert [one.id for one in log.list_attempted_messages("m", "ep", options).data] == [later.id]

    log.resend("m", "one", "ep")
    assert receive("/a")[1]["webhook-id"] == sent.id
    wait_until(lambda: log.list_by_msg("m", "one").data[0].trigger_type == 1)

    msg.expunge_content("m", "one")
    assert msg.get("m", "one", api.MessageGetOptions(with_content=True)).payload == {"expired": True}
    results = msg.bulk_expunge_content("m", m.BulkExpungeContentsIn(ids=[later.id, "x"])).results
    assert results == {later.id: "expunged", "x": "not-found"}
    publish("implied", application=m.ApplicationIn(name="Implied", uid="implied"))
    assert svix.application.get("implied").name == "Implied"


def check_operational_webhooks_and_replays():
    ops = svix.operational_webhook.endpoint
    assert ops.list().data == []
    created = ops.create(m.OperationalWebhookEndpointIn(url=get_url("/a"), uid="ops"))
    ops.upsert("ops", m.OperationalWebhookEndpointUpsertIn(url=get_url("/ops")))
    assert ops.get(created.id).url == get_url("/ops")
    ops.rotate_secret("ops", m.OperationalWebhookEndpointSecretIn(key=SECRET))
    assert ops.get_secret("ops").key == SECRET
    ops.set_headers("ops", m.OperationalWebhookEndpointHeadersIn(headers={"x-a": "1"}))
    assert ops.get_headers("ops").headers == {"x-a": "1"}

    create_application("r", "/flaky", event_types=["order.paid"])
    gone = create_application("g", "/gone")
    failed, missed, rejected = publish("r"), publish("r", "other"), publish("g")
    alerts = [json.loads(receive("/ops")[0]) for _ in range(3)]
    assert {(one["type"], one["data"].get("msgId", one["data"]["endpointId"])) for one in alerts} == {
        ("message.attempt.exhausted", failed.id),
        ("message.attempt.exhausted", rejected.id),
        ("endpoint.disabled", gone.id),
    }
    assert svix.endpoint.get("g", "ep").disabled
    assert svix.endpoint.get_stats("r", "ep", EndpointGetStatsOptions(since=START)).fail == 1
    ops.delete("ops")

    statuses["/flaky"] = 200
    svix.endpoint.patch("r", "ep", m.EndpointPatch(event_types=None))
    for start, request, expected in [
        (svix.endpoint.recover, m.RecoverIn(since=START), failed),
        (svix.endpoint.replay_missing, m.ReplayIn(since=START), missed),
        (svix.endpoint.bulk_replay, m.BulkReplayIn(since=START, event_types=["order.paid"]), failed),
    ]:
        task = start("r", "ep", request)
        assert receive("/flaky")[1]["webhook-id"] == expected.id
        wait_until(lambda: svix.background_task.get(task.id).status == "finished")
        wait_until(lambda: svix.endpoint.get_stats("r", "ep").pending == 0)
    tasks = svix.background_task.list().data
    assert [one.task for one in tasks] == ["endpoint.bulk-replay", "endpoint.replay", "endpoint.recover"]
    assert inboxes["/flaky"].empty()


def check_portal_tokens():
    access = svix.authentication.app_portal_access("m", m.AppPortalAccessIn(read_only=True))
    assert access.url.endswith(f"/portal/enter#token={access.token}")
    viewer = create_client(access.token)
    assert len(viewer.endpoint.list("m").data) == 1
    assert_rejected(403, viewer.endpoint.get_secret, "m", "ep")
    assert_rejected(404, viewer.endpoint.list, "r")
    viewer.authentication.logout()
    assert_rejected(401, viewer.endpoint.list, "m")

    manager = create_client(svix.authentication.app_portal_access("m", m.AppPortalAccessIn()).token)
    assert manager.endpoint.get_secret("m", "ep").key == SECRET
    svix.authentication.expire_all("m", m.ApplicationTokenExpireIn())
    assert_rejected(401, manager.endpoint.list, "m")


receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
threading.Thread(target=receiver.serve_forever, daemon=True).start()
svix = create_client(os.environ["HOOKS_TOKEN"])
svix.health.get()
assert_rejected(404, svix.statistics.aggregate_event_types)
check_applications()
check_event_types()
check_endpoints()
check_authentication()
check_messages()
check_operational_webhooks_and_replays()
check_portal_tokens()
