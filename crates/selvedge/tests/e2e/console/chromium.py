"""Drives Debian's Chromium. Each line of input is a JSON list: a verb and its arguments.

Each is answered by a line `answer NUMBER {"ok": ...}` or `answer NUMBER {"error": ...}`.
"""

import json
import os
import signal
import sys

from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

FLAGS = [
    "--headless=new",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--window-size=1440,1000",
    "--force-prefers-reduced-motion",
    # Chromium's own services stay unreachable, so that nothing leaves the machine.
    "--no-proxy-server",
    f"--host-resolver-rules={os.environ.get('HOST_RULES', '')}MAP * ~NOTFOUND, EXCLUDE 127.*",
]


def start():
    options = webdriver.ChromeOptions()
    for flag in FLAGS:
        options.add_argument(flag)
    options.accept_insecure_certs = True
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options)


def verbs(browser):
    def press(label):
        controls = f'//*[self::a or self::button][normalize-space()="{label}" or @aria-label="{label}"]'
        browser.find_element(By.XPATH, controls).click()

    def find(selector):
        return browser.find_element(By.CSS_SELECTOR, selector)

    return {
        "open": browser.get,
        "tab": lambda: browser.switch_to.new_window("tab"),
        "press": press,
        "click": lambda selector: find(selector).click(),
        "fill": lambda selector, text: find(selector).send_keys(text),
        "keys": lambda text: browser.switch_to.active_element.send_keys(text),
        "script": browser.execute_script,
        "errors": lambda: [entry["message"] for entry in browser.get_log("browser")],
    }


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with start() as browser:
        known = verbs(browser)
        for number, line in enumerate(sys.stdin, 1):
            verb, *arguments = json.loads(line)
            try:
                answer = {"ok": known[verb](*arguments)}
            except WebDriverException as error:
                answer = {"error": error.msg}
            print("answer", number, json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
