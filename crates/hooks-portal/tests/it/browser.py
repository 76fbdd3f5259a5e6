"""Drives the portal in Chromium. With HOOKS_SCREENSHOTS naming a directory, it saves each page there."""

import os
import re
import shutil
import sys

from playwright.sync_api import expect, sync_playwright

ORIGIN, LINK, PORTAL, ADMIN_TOKEN = sys.argv[1:]
TOKEN = LINK.partition("#token=")[2]
VIEWPORTS = [("phone", 375, "light"), ("dark", 1200, "dark"), ("light", 1200, "light")]
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


def expect_text(text):
    expect(page.get_by_text(text).first).to_be_visible()


def click_button(name):
    page.get_by_role("button", name=name, exact=True).click()


def click_link(name):
    page.get_by_role("link", name=name, exact=True).first.click()


def check_page(name, text):
    """Waits for the page that shows `text`, and checks that it fits a phone and a desktop."""
    expect_text(text)
    for style, width, scheme in VIEWPORTS:
        page.set_viewport_size({"width": width, "height": 640})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (name, style)
        if directory := os.environ.get("HOOKS_SCREENSHOTS"):
            page.screenshot(path=f"{directory}/{name}-{style}.png", full_page=True, caret="initial")


def add_an_endpoint_that_fails():
    page.goto(LINK)
    check_page("no-endpoints", "No endpoints yet")
    assert TOKEN not in page.url and page.evaluate("document.cookie") == ""
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    assert not any(TOKEN in entry["url"] for entry in history)

    click_link("Add endpoint")
    page.get_by_label("Name optional").fill("Orders")
    page.get_by_label("order.paid").check()
    page.get_by_label("URL").fill("example.com/hooks")
    page.keyboard.press("Enter")
    check_page("add", "it must start with https://")
    expect(page.get_by_label("URL")).to_be_focused()
    expect(page.get_by_label("order.paid")).to_be_checked()
    page.get_by_label("URL").fill(f"{ORIGIN}/wrong")
    click_button("Add endpoint")

    click_button("Send test")
    check_page("event", "<h1>No such page</h1>")
    expect(page.locator("time").first).not_to_contain_text("UTC")
    click_link("Orders")
    check_page("endpoint", "The last attempt failed")


def fix_it_and_replay():
    click_link("Edit")
    check_page("edit", "Remove this endpoint")
    page.get_by_label("URL").fill(f"{ORIGIN}/right")
    click_button("Save changes")
    click_link("Replay…")
    check_page("replay", "Send everything that")
    # This is hours ahead of UTC, and so is in the past only if it is read as local time.
    local_now = page.evaluate("new Date(Date.now() - 600_000).toLocaleString('sv').slice(0, 16)")
    page.get_by_label("Published since").fill(local_now.replace(" ", "T"))
    click_button("Start replay")
    check_page("progress", "Finished")
    expect_text("1 queued")
    click_link("See the events")
    check_page("events", "1 delivered")
    click_link("order.paid")
    expect_text("thanks")


def read_the_secret_and_the_catalog():
    click_link("Orders")
    click_link("Secret and verification code")
    click_button("Reveal")
    check_page("signing", re.compile(r"^whsec_"))
    secret = page.locator("#key").inner_text()
    page.get_by_text("Rotate it").click()
    click_button("Rotate now")
    expect_text("Earlier secrets also sign")
    click_button("Reveal")
    expect(page.locator("#key")).not_to_have_text(secret)
    click_link("Event types")
    page.get_by_text("It was paid for.").click()
    check_page("event-types", '"order": 1')
    click_link("Endpoints")
    check_page("endpoints", "Healthy")
    click_button("Sign out")
    expect_text("Admin token")
    page.goto(LINK)
    check_page("ended", "This link or session has ended")
    with page.expect_response(lambda response: response.status == 401):
        page.goto(LINK)
    expect_text("This link or session has ended")
    assert TOKEN not in page.url


def view_operator_pages():
    page.goto(PORTAL)
    check_page("sign-in", "Admin token")
    page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    click_button("Sign in")
    check_page("overview", "failures in a row")
    click_button("Reset breaker")
    expect_text("Breaker reset")
    click_link("Operator")
    check_page("tenants", "Open one to see its pages")
    click_link("acme")
    expect_text("Orders")
    page.goto(PORTAL)
    click_link("Dead letters")
    check_page("dead-letters", "Rejected by the receiver")


with sync_playwright() as playwright:
    chromium = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])))
    browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
    page = browser.new_context(timezone_id="Asia/Tokyo").new_page()
    expect.set_options(timeout=30_000)
    requests, errors = [], []
    page.on("request", lambda sent: requests.append((sent.url, sent.headers.get("referer", ""))))
    page.on("pageerror", errors.append)
    page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))

    add_an_endpoint_that_fails()
    fix_it_and_replay()
    read_the_secret_and_the_catalog()
    view_operator_pages()

    assert not errors, errors
    assert all(url.startswith(PORTAL) and TOKEN not in url + referrer for url, referrer in requests)
