"""Uses the console as people do: by mouse and keyboard, on a phone, and over a bad connection.

The arguments are its address, markup that must stay text, a folder for pictures, axe-core's script and sengi.
"""

import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import polars
from playwright.sync_api import expect, sync_playwright

ADDRESS, MARKUP, PICTURES, AXE, SENGI = sys.argv[1:]
WIDE = {"width": 1280, "height": 900}
PHONE = {"width": 390, "height": 844}
expect.set_options(timeout=120_000)

# Gives each short word that lies on more than one line.
BROKEN_WORDS = """() => {
  const broken = [];
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/(?<!\\S)\\w{2,15}(?!\\S)/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => Math.round(box.top))).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


class Proxy(BaseHTTPRequestHandler):
    """Passes requests on, and spoils the replies as `fault` says."""

    fault = None

    def do_GET(self):
        fault = Proxy.fault
        try:
            reply = urlopen(f"http://{ADDRESS}{self.path}")
        except HTTPError as refusal:
            reply = refusal
        body = reply.read()
        if fault != "silent":
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.headers["Content-Type"])
            if fault != "cut without a length":
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if fault else body)
        if fault in ["silent", "stalled"]:
            self.rfile.read()

    def log_message(self, *_):
        pass


def sengi(*words):
    subprocess.run([SENGI, "--cluster", ADDRESS, *words], check=True)


def follow(*names):
    for name in names:
        with page.expect_navigation():
            page.get_by_role("link", name=name, exact=True).first.click()


def look(name):
    """Checks the page in both colour schemes and at both widths."""
    backgrounds = set()
    page.evaluate(Path(AXE).read_text())
    for scheme, size in [("dark", PHONE), ("light", WIDE)]:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        page.screenshot(path=Path(PICTURES, f"{name}-{scheme}.png"))
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], name
        assert page.evaluate(BROKEN_WORDS) == [], (name, page.evaluate(BROKEN_WORDS))
        violations = page.evaluate("axe.run({preload: false}).then((results) => results.violations)")
        assert not violations, (name, [(it["id"], it["nodes"][0]["html"]) for it in violations])
    assert len(backgrounds) == 2 and page.locator("img").count() == 0, name


def wait_for_refresh_of_running_job():
    time = page.locator("#jobs tr:has(.state.running) td.number")
    # The last refresh may have caught a short job that has ended since.
    expect(time).to_have_count(1)
    expect(time).not_to_have_text(time.inner_text())


def check_health():
    page.goto(f"http://{ADDRESS}/")
    expect(page.locator("h3")).to_have_text(["/rack-1", "/rack-2"])
    expect(page.locator("article .state.live")).to_have_count(4)
    expect(page.locator(".masters .state")).to_have_text(["active", "active"])
    expect(page.locator("figure").last).to_contain_text("in all")
    expect(page.locator("figure svg[role=img] path[d^=M]")).to_have_count(6)
    look("cluster")
    sengi("admin", "safemode", "enter")
    expect(page.locator("#health h2")).to_have_text("Unhealthy")
    expect(page.locator("#SengiSafeMode")).to_be_in_viewport()
    look("unhealthy")
    sengi("admin", "safemode", "leave")
    expect(page.locator("#SengiSafeMode")).to_have_count(0)


def check_files():
    follow("Files", "logs/", "day-1")
    expect(page.locator(".blocks .held")).to_have_count(2 * 49)
    look("file")
    follow("Files", "odd/", MARKUP)
    expect(page.locator("pre")).to_have_text(MARKUP)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text() == MARKUP
    look("odd-file")

    follow("Files", "odd-names/")
    names = page.locator("td a").all_inner_texts()
    assert [names[0], *names[2:]] == [" leading", "two  spaces", "two spaces"], names
    look("folder")
    page.get_by_label("Name contains").fill(MARKUP)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_label("Name contains")).to_have_value(MARKUP)
    look("search")

    polars.DataFrame({"word": [MARKUP], "count": [7]}).write_avro("table.avro", name="row")
    sengi("fs", "-put", "table.avro", "/")
    follow("Files", "table.avro")
    expect(page.get_by_role("region", name="Rows").locator("th, td")).to_have_text(["word", "count", MARKUP, "7"])
    look("table")


def check_finished_jobs():
    follow("Jobs")
    look("jobs")
    follow("daily-counts")
    for kind in ["node", "reduce", "failed", "backup", "killed"]:
        assert page.locator(f".timeline .{kind}").count() > 0, kind
    look("job")
    follow("All attempts", "Records in")
    records = [int(text.replace(",", "") or 0) for text in page.locator("td:nth-child(5)").all_inner_texts()]
    assert records == sorted(records, reverse=True) and records[0] > 0, records
    look("attempts")

    follow("Jobs", "both")
    expect(page.locator(".pipeline a")).to_have_count(3)
    expect(page.locator(".pipeline path")).to_have_count(2)
    look("pipeline")


def check_that_a_refresh_keeps_what_the_visitor_has():
    follow("Jobs")
    page.set_viewport_size(PHONE)
    page.get_by_label("Name, id or output").fill("half typed")
    link = page.get_by_role("link", name="daily-counts")
    for _ in range(20):
        page.keyboard.press("Tab")
        if link.evaluate("(link) => link === document.activeElement"):
            break
    link.evaluate("(link) => getSelection().selectAllChildren(link)")
    table = page.get_by_role("region", name="Jobs")
    table.evaluate("(table) => { table.scrollLeft = 40 }")
    sengi("run", "teragen", "1", "/new-row")
    expect(page.get_by_role("link", name="teragen")).to_have_count(1)
    wait_for_refresh_of_running_job()
    expect(link).to_be_focused()
    assert page.evaluate("getSelection().toString()") == "daily-counts"
    assert table.evaluate("(table) => table.scrollLeft") == 40
    expect(page.get_by_label("Name, id or output")).to_have_value("half typed")
    page.set_viewport_size(WIDE)


def check_that_a_refresh_keeps_filters_and_selected_text():
    follow("Jobs", MARKUP, "All attempts")
    node = page.get_by_label("Node")
    node.fill("half typed")
    time = page.locator(".attempts tr:has(.state.running) td.number").first
    expect(time).not_to_have_text(time.inner_text())
    expect(node).to_have_value("half typed")
    expect(node).to_be_focused()

    select = (
        "(cell) => { document.activeElement.blur(); getSelection().selectAllChildren(cell); return cell.innerText }"
    )
    selected = time.evaluate(select)
    expect(page.locator("#age")).to_contain_text("but for the selected text")
    assert page.evaluate("getSelection().toString()") == selected


def check_bad_connections():
    proxy = ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    page.goto(f"http://127.0.0.1:{proxy.server_port}/jobs")
    for fault in ["silent", "stalled", "cut", "cut without a length"]:
        Proxy.fault = fault
        expect(page.locator("#age")).to_contain_text("s old; trying again")
        expect(page.get_by_role("link", name="daily-counts")).to_have_count(1)
        Proxy.fault = None
        expect(page.locator("#age")).to_contain_text("Updated")
        wait_for_refresh_of_running_job()


def check_the_end_of_a_running_job():
    page.goto(f"http://{ADDRESS}/jobs")
    follow(MARKUP)
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#facts .state")).to_have_text("running")
    expect(page.locator("#facts")).to_contain_text("0 finished, 1 running, 0 waiting")
    Path("gate").touch()
    expect(page.locator("#facts .state")).to_have_text("succeeded")
    expect(page.locator("#age")).to_be_empty()
    page.locator("#failures a").first.click()
    expect(page.locator(".log pre")).to_have_text(MARKUP)
    look("log")


with sync_playwright() as playwright:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is needed and is not on PATH"
    page = playwright.chromium.launch(executable_path=chromium).new_page(viewport=WIDE)
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    check_health()
    check_files()
    check_finished_jobs()
    check_that_a_refresh_keeps_what_the_visitor_has()
    check_that_a_refresh_keeps_filters_and_selected_text()
    assert not complaints, complaints
    check_bad_connections()
    complaints.clear()
    check_the_end_of_a_running_job()
    assert not complaints, complaints
