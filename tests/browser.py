"""Opens a page in headless Chromium, and reports what it shows."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
needs_browser = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

# The pages allow no script, so one that holds them in frames does the measuring.
_FRAMES = """
<iframe src="{page}" width="1280"></iframe><iframe src="{page}" width="360"></iframe><pre></pre>
<script>
onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    pictures: [...page.images].map(image => image.naturalWidth),
    tags: [...new Set([...page.querySelectorAll("*")].map(element => element.localName))],
    links: [...page.querySelectorAll("[href], [src]:not([src^='data:']), [onerror]")].length,
    text: page.body.innerText,
  })));
</script>
"""


def look_at(page):
    """What a wide window shows, and what a narrow one does."""
    frames = page.with_name("frames.html")
    frames.write_text(_FRAMES.replace("{page}", page.name))
    command = [
        CHROMIUM,
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        f"--user-data-dir={page.with_name('profile')}",
        *["--no-sandbox"] * (os.geteuid() == 0),
        "--dump-dom",
        frames.as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", shown, re.DOTALL)[1]))


def section(page, name):
    """The words of one section of a page, without its markup."""
    inner = re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", inner)).split())
