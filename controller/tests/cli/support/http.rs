//! HTTP requests, made by curl.

use std::process::Command;

use serde_json::Value;

use super::Process;

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    /// In lower case.
    pub headers: String,
    pub body: String,
}

#[track_caller]
pub fn curl(url: &str, options: &[&str]) -> Answer {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--show-error", "--include"])
        .args(["--noproxy", "*", "--header", "Expect:"])
        .args(options)
        .arg(url);
    let printed = Process::run(&mut curl, "").succeeded().stdout;
    let (headers, body) = printed.split_once("\r\n\r\n").unwrap();
    Answer {
        code: headers.split(' ').nth(1).unwrap().parse().unwrap(),
        headers: headers.to_lowercase(),
        body: body.to_owned(),
    }
}

impl Answer {
    #[track_caller]
    pub fn is(self, code: u16) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
