//! `tapline run`, in the background, on the `tapline.toml` of a scratch folder.

use serde_json::Value;

use super::{Process, Ran, Scratch, eventually};

/// `shop.db` to `copy.db`, as the request `all`.
pub const ONE_REQUEST: &str = r#"
[sources.shop]
url = "sqlite:shop.db"

[targets.copy]
url = "sqlite:copy.db"

[requests.all]
source = "shop"
targets = ["copy"]
"#;

pub struct Controller<'a> {
    pub process: Process,
    scratch: &'a Scratch,
}

impl Scratch {
    pub fn configure(&self, text: &str) {
        std::fs::write(self.path("tapline.toml"), text).unwrap();
    }
}

impl<'a> Controller<'a> {
    /// Writes the configuration, and returns once the controller has deployed it.
    #[track_caller]
    pub fn start(scratch: &'a Scratch, config: &str) -> Self {
        scratch.configure(config);
        Self::run(scratch, &mut scratch.tapline_command("run"))
    }

    /// `command` is some form of `tapline run`. Returns once it takes commands.
    #[track_caller]
    pub fn run(scratch: &'a Scratch, command: &mut std::process::Command) -> Self {
        let mut process = Process::start(command);
        process.wait_for_output("running");
        Self { process, scratch }
    }

    /// Writes another configuration, and deploys it.
    #[track_caller]
    pub fn deploy(&self, config: &str, options: &str) -> Ran {
        self.scratch.configure(config);
        self.scratch.tapline(&format!("deploy {options}"))
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.scratch.tapline("status --json").json()
    }

    /// Returns the status of which `condition` holds. Fails at once if the controller ends.
    #[track_caller]
    pub fn wait_until(&mut self, mut condition: impl FnMut(&Value) -> bool) -> Value {
        eventually(|| {
            self.process.assert_running();
            let status = self.status();
            match condition(&status) {
                true => Ok(status),
                false => Err(format!("{status:#}\n{}", self.log())),
            }
        })
    }

    /// Waits for the state of the whole.
    #[track_caller]
    pub fn wait_for(&mut self, state: &str) -> Value {
        self.wait_until(|status| status["state"] == state)
    }

    #[track_caller]
    pub fn wait_for_request(&mut self, name: &str, state: &str) -> Value {
        self.wait_until(|status| request(status, name)["state"] == state)
    }

    pub fn log(&self) -> String {
        self.process.stdout() + &self.process.stderr()
    }

    #[track_caller]
    pub fn stop(mut self) -> Ran {
        self.process.signal("TERM");
        self.process.wait().succeeded()
    }
}

/// A request in a status, or null.
pub fn request<'a>(status: &'a Value, name: &str) -> &'a Value {
    find(&status["requests"], |it| it["name"] == name)
}

/// A consumer in a status, or null.
pub fn consumer<'a>(status: &'a Value, source: &str, target: &str) -> &'a Value {
    find(&status["consumers"], |it| {
        it["source"] == source && it["target"] == target
    })
}

/// A request's first row for a source table, or null.
pub fn table<'a>(status: &'a Value, its_request: &str, name: &str) -> &'a Value {
    find(&request(status, its_request)["tables"], |it| {
        it["source_table"] == name
    })
}

fn find(list: &Value, is_it: impl Fn(&Value) -> bool) -> &Value {
    let found = list.as_array().into_iter().flatten().find(|it| is_it(it));
    found.unwrap_or(&Value::Null)
}
