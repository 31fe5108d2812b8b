"""Follows a deep link into a secure cluster's console, with the address and the token given."""

import shutil
import sys

from playwright.sync_api import expect, sync_playwright

ADDRESS, TOKEN = sys.argv[1:]
expect.set_options(timeout=120_000)

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(ignore_https_errors=True)
    page.goto(f"https://{ADDRESS}/files?path=/user/ann/my+table")
    for token, heading in [("mistyped", "Sign in"), (TOKEN, "my table")]:
        page.get_by_label("Your token").fill(token)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(heading)
    expect(page.get_by_role("region", name="Rows").locator("td")).to_have_text(["seen"])
