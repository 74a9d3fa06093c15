//! Headless Chromium, driven through chromedriver.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};

use super::{Process, Scratch, curl, eventually};

pub const ENTER: &str = "\u{e007}";

const LISTENING: &str = "started successfully on port ";

pub struct Browser {
    session: String,
    _driver: Process,
    _home: Scratch,
}

impl Browser {
    /// Its sandbox is a user namespace, which containers and chroots deny. Root does without.
    pub fn can_run() -> bool {
        let unshared = Command::new("unshare").args(["--user", "true"]).output();
        is_root() || unshared.unwrap().status.success()
    }

    pub fn start() -> Self {
        let home = Scratch::new();
        let mut driver = Process::start(home.command("chromedriver").arg("--port=0"));
        driver.wait_for_output(LISTENING);
        let printed = driver.stdout();
        let port = printed.split(LISTENING).nth(1).unwrap().split('.').next();
        let sessions = format!("http://127.0.0.1:{}/session", port.unwrap());

        let profile = format!("--user-data-dir={}", home.path("profile").display());
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,1000",
            // With a pipe, Chromium ends when its driver does.
            "--remote-debugging-pipe",
            &profile,
        ];
        if is_root() {
            arguments.push("--no-sandbox");
        }
        let wishes = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"args": arguments},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }}});
        let session = post(&sessions, &wishes);
        Self {
            session: format!("{sessions}/{}", session["sessionId"].as_str().unwrap()),
            _driver: driver,
            _home: home,
        }
    }

    #[track_caller]
    fn call(&self, path: &str, body: &Value) -> Value {
        post(&format!("{}/{path}", self.session), body)
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.call("url", &json!({"url": url}));
    }

    /// A promise is waited for.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        self.call("execute/sync", &json!({"script": script, "args": []}))
    }

    /// Waits until what `selector` finds shows all of `words`.
    #[track_caller]
    pub fn wait_for(&self, selector: &str, words: &[&str]) {
        let expression = format!(
            "[...document.querySelectorAll({})].map((it) => it.innerText).join('\\n')",
            json!(selector)
        );
        eventually(|| {
            let text = self.evaluate(&expression);
            let text = text.as_str().unwrap();
            match words.iter().find(|word| !text.contains(**word)) {
                Some(word) => Err(format!("{selector} does not show {word:?}:\n{text}")),
                None => Ok(()),
            }
        });
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let find = format!("document.querySelector({})", json!(selector));
        eventually(|| {
            let found = self.evaluate(&find);
            let id = found
                .as_object()
                .and_then(|it| it.values().next()?.as_str());
            id.map(|id| format!("element/{id}"))
                .ok_or_else(|| format!("the page has no {selector}"))
        })
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.call(&format!("{}/click", self.element(selector)), &json!({}));
    }

    #[track_caller]
    pub fn press(&self, selector: &str, keys: &str) {
        let path = format!("{}/value", self.element(selector));
        self.call(&path, &json!({"text": keys}));
    }

    /// What its console has shown since the last call.
    pub fn errors(&self) -> Vec<String> {
        let entries = self.call("se/log", &json!({"type": "browser"}));
        let message = |entry: &Value| entry["message"].as_str().unwrap().to_owned();
        entries.as_array().unwrap().iter().map(message).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let options = ["--disable", "--noproxy", "*", "--request", "DELETE"];
        let _ = Command::new("curl")
            .args(options)
            .arg(&self.session)
            .output();
    }
}

fn is_root() -> bool {
    std::fs::metadata("/proc/self").unwrap().uid() == 0
}

#[track_caller]
fn post(url: &str, body: &Value) -> Value {
    curl(url, &["--json", &body.to_string()]).is(200).json()["value"].take()
}
