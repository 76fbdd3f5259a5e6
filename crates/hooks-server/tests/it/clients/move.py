"""Runs the script in docs/svix.md, from the server in the first argument to the one at HOOKS_URL."""

import os
import sys
from pathlib import Path

from svix import api, models as m

page = (Path(__file__).parents[5] / "docs/svix.md").read_text(encoding="utf-8")
script = {}
exec(page.split("```python")[-1].split("```")[0], script)

urls = sys.argv[1], os.environ["HOOKS_URL"]
old, new = (api.Svix(os.environ["HOOKS_TOKEN"], api.SvixOptions(server_url=url)) for url in urls)
old.event_type.create(m.EventTypeIn(name="a", description="A", schemas={"1": {"type": "object"}}))
for number in range(51):
    old.application.create(m.ApplicationIn(name="App", uid=f"app-{number}"))
fields = dict(url="https://acme.example/", uid="main", event_types=["a"], throttle_rate=5)
old.endpoint.create("app-0", m.EndpointIn(**fields, headers={"x-team": "billing"}))

for _ in range(2):
    script["move"](old, new)

assert len(new.application.list(api.ApplicationListOptions(limit=100)).data) == 51
assert new.event_type.get("a").schemas == {"1": {"type": "object"}}
[moved] = new.endpoint.list("app-0").data
assert {name: getattr(moved, name) for name in fields} == fields
assert new.endpoint.get_secret("app-0", "main") == old.endpoint.get_secret("app-0", "main")
assert new.endpoint.get_headers("app-0", "main").headers == {"x-team": "billing"}
