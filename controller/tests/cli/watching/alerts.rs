//! Alerts reach each receiver, whatever the others do.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::Value;

use crate::support::controller::{Controller, ONE_REQUEST};
use crate::support::{Scratch, assert_mentions, eventually};

/// It answers with `codes` in turn and then with 204, and passes on what it is sent.
fn webhook(codes: &'static [u16]) -> (String, mpsc::Receiver<Value>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hush", listener.local_addr().unwrap());
    let (sender, received) = mpsc::channel();
    std::thread::spawn(move || {
        for (stream, code) in listener
            .incoming()
            .zip(codes.iter().chain([204].iter().cycle()))
        {
            let mut stream = BufReader::new(stream?);
            let lines = stream.by_ref().lines().map_while(Result::ok);
            let length = lines
                .take_while(|line| !line.is_empty())
                .fold(0, |length, line| {
                    let given = line.strip_prefix("content-length: ");
                    given.map_or(length, |given| given.parse().unwrap())
                });
            let _ = sender.send(serde_json::from_reader(stream.by_ref().take(length))?);
            write!(
                stream.get_mut(),
                "HTTP/1.1 {code} -\r\ncontent-length: 0\r\n\r\n"
            )?;
        }
        std::io::Result::Ok(())
    });
    (url, received)
}

#[test]
fn receivers_that_hang_or_fail_hold_up_nothing_and_are_reported() {
    let scratch = Scratch::shop("WAL");
    let (flaky, at_flaky) = webhook(&[503]);
    let (refusing, _) = webhook(&[404]);
    let config = format!(
        r#"{ONE_REQUEST}
        [[alerts]]
        command = ["sh", "-c", "while test -e hold; do sleep 0.1; done"]
        timeout = "1h"
        [[alerts]]
        command = ["tee", "-a", "$HOME; *.json"]
        [[alerts]]
        command = ["sh", "-c", "sleep 600 & echo $! >> children; wait"]
        timeout = "200ms"
        severity = "warning"
        [[alerts]]
        webhook = "{flaky}"
        severity = "WARNING"
        [[alerts]]
        webhook = "{refusing}"
        "#
    );
    fs::write(scratch.path("hold"), "").unwrap();
    let mut controller = Controller::start(&scratch, &config);
    controller.wait_for("Replicating");
    scratch.write("DELETE FROM item WHERE id = 1");
    eventually(|| scratch.difference());
    let told = |state: &str| {
        eventually(|| {
            let text = fs::read_to_string(scratch.path("$HOME; *.json")).unwrap_or_default();
            let mut alerts = text.lines().filter_map(|line| line.parse::<Value>().ok());
            let alert = alerts.find(|it| it["table"] == "item" && it["state"] == state);
            alert.ok_or(text.clone())
        })
    };
    told("Replicating");
    scratch.tapline("stop all").succeeded();
    let alert = told("Replication offline");
    assert_eq!(alert["event"], "alert");
    assert_eq!(alert["severity"], "WARNING");
    assert_eq!(alert["previous_state"], "Replicating");

    let [refused, again] =
        [(); 2].map(|()| eventually(|| at_flaky.try_recv().map_err(|e| e.to_string())));
    assert_eq!(refused, again);
    assert_eq!(again["severity"], "WARNING");

    for line in [
        alert["text"].as_str().unwrap(),
        "it answered 404",
        "it was killed after 200ms",
    ] {
        controller.process.wait_for_output(line);
    }
    let children = fs::read_to_string(scratch.path("children")).unwrap_or_default();
    for child in children.lines() {
        eventually(|| match fs::read_to_string(format!("/proc/{child}/stat")) {
            Ok(stat) if stat.contains("(sleep) S") => Err(format!("it lives on: {stat}")),
            _ => Ok(()),
        });
    }
    let status = controller.status();
    assert!(status["alerts_undelivered"].as_u64().unwrap() >= 2);
    assert_mentions(&status["alerts"].to_string(), &["undelivered", "404"]);
    assert!(!(controller.log() + &status.to_string()).contains("hush"));
    fs::remove_file(scratch.path("hold")).unwrap();
    controller.stop();
}

#[test]
fn a_receiver_that_cannot_work_is_refused_with_its_line() {
    let scratch = Scratch::new();
    for (section, words) in [
        (
            "severity = 'severe'",
            ["tapline.toml:1", "exactly one destination"],
        ),
        ("command = []", ["tapline.toml:2", "names no program"]),
        ("command = 'mail root'", ["tapline.toml:2", "a list"]),
        (
            "webhook = 'hush.example/path'",
            ["tapline.toml:2", "not a URL"],
        ),
        ("log = true\ntimeout = 0", ["tapline.toml:3", "10s"]),
    ] {
        scratch.configure(&format!("[[alerts]]\n{section}"));
        assert!(
            !scratch
                .tapline("validate")
                .refused(&words)
                .stderr
                .contains("hush")
        );
    }
}
