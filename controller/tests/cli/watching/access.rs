//! Who may read, and who may act.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use super::state_file;
use crate::support::controller::{Controller, ONE_REQUEST, request};
use crate::support::{Process, Scratch, assert_mentions, curl};

const STOP: &str = r#"{"command": "stop", "all": true}"#;
const READS: [&str; 3] = ["", "metrics", "api/v1/status"];

fn bearer(scratch: &Scratch, file: &str) -> String {
    format!("Authorization: Bearer {}", state_file(scratch, file))
}

fn address(url: &str) -> &str {
    url.split('/').nth(2).unwrap()
}

#[test]
fn only_the_token_acts_and_no_other_site_is_answered() {
    let scratch = Scratch::shop("WAL");
    let mut controller = Controller::start(&scratch, ONE_REQUEST);
    controller.wait_for("Replicating");
    let url = state_file(&scratch, "url");
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    let commands = format!("{url}api/v1/commands");
    let token = bearer(&scratch, "token");

    for header in [
        "Accept: */*",
        "Authorization: Bearer ",
        &format!("{token}0"),
        &bearer(&scratch, "read-token"),
    ] {
        curl(&commands, &["--json", STOP, "-H", header]).is(401);
    }
    curl(&commands, &["-H", &token]).is(405);
    for foreign in [
        "Host: shop.example",
        "Host: localhost.shop.example",
        "Origin: http://shop.example",
        "Origin: http://127.0.0.1:1",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ] {
        curl(&commands, &["--json", STOP, "-H", &token, "-H", foreign]).is(403);
        curl(&format!("{url}api/v1/status"), &["-H", foreign]).is(403);
    }
    let link = [
        "-H",
        "Sec-Fetch-Site: cross-site",
        "-H",
        "Sec-Fetch-Dest: document",
    ];
    curl(&url, &link).is(200);
    for read in READS {
        let headers = curl(&format!("{url}{read}"), &[]).is(200).headers;
        assert_mentions(
            &headers,
            &["default-src 'none'", "frame-ancestors 'none'", "nosniff"],
        );
        assert!(!headers.contains("access-control") && !headers.contains("cookie"));
    }

    curl(
        &commands,
        &["--json", r#"{"command": "halt"}"#, "-H", &token],
    )
    .is(400);
    let long_header = format!("Padding: {}", "a".repeat(64 << 10));
    let request_head = format!("GET / HTTP/1.0\r\nHost: localhost\r\n{long_header}\r\n\r\n");
    let (mut stream, mut status_line) = (TcpStream::connect(address(&url)).unwrap(), [0; 12]);
    // The refusal may come before all is sent.
    let _ = stream.write_all(request_head.as_bytes());
    stream.read_exact(&mut status_line).unwrap();
    assert!(status_line.ends_with(b"431"), "{status_line:?}");
    let padded = scratch.path("padded.json");
    fs::write(&padded, " ".repeat((8 << 20) + 1 - STOP.len()) + STOP).unwrap();
    let padded = format!("@{}", padded.display());
    curl(&commands, &["--json", &padded, "-H", &token]).is(413);
    assert_eq!(request(&controller.status(), "all")["stopped"], false);

    // With every place on TCP taken, the socket still answers.
    let connect = |_| TcpStream::connect(address(&url)).unwrap();
    let mut idle = Vec::from_iter((0..=128).map(connect));
    let mut last = idle.pop().unwrap();
    write!(last, "GET /healthz HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
    scratch.tapline("status").succeeded();
    drop(idle);
    let mut answer = String::new();
    last.read_to_string(&mut answer).unwrap();
    assert_mentions(&answer, &["200 OK"]);

    let own = format!("Origin: {}", url.trim_end_matches('/'));
    curl(&commands, &["--json", STOP, "-H", &token, "-H", &own]).is(200);
    assert_eq!(request(&controller.status(), "all")["stopped"], true);
    assert!(!controller.log().contains(&state_file(&scratch, "token")));
}

#[test]
fn controllers_start_side_by_side_with_private_files_at_any_depth() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let deep = format!("{0}/{0}", "d".repeat(120));
    other.configure(&format!("[controller]\nstate = '{deep}'"));
    scratch.configure("");
    let start = |it| Controller::run(it, &mut it.tapline_command("run --no-deploy"));
    let (first, second) = (start(&scratch), start(&other));
    assert_eq!(second.status()["state"], "No Active Configuration");
    for file in ["socket", "token", "read-token"] {
        let metadata = other.path(&deep).join(file).metadata().unwrap();
        assert_eq!(metadata.permissions().mode() & 0o777, 0o600, "{file}");
    }

    let (url, token) = (state_file(&scratch, "url"), state_file(&scratch, "token"));
    first.stop();
    scratch
        .tapline("status")
        .refused(&["Unable to contact controller", "tapline run"]);
    // Another test may be given the port first, which serves as well.
    let _squatter = TcpListener::bind(address(&url));
    let again = start(&scratch);
    let link = scratch.tapline("status --link").succeeded().stdout;
    assert_eq!(
        link.trim(),
        format!("{}#{token}", state_file(&scratch, "url"))
    );
    again.stop();

    let token_file = scratch.path("tapline.toml.state/token");
    fs::set_permissions(token_file, Permissions::from_mode(0o644)).unwrap();
    scratch
        .tapline("run --no-deploy")
        .refused(&["other users", "chmod 600"]);
}

#[test]
fn https_checks_the_certificate_and_guards_every_read_but_health() {
    let scratch = Scratch::new();
    for name in ["own", "other"] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
             -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        );
        Process::run(scratch.command("openssl").args(arguments.split(' ')), "").succeeded();
    }
    for (settings, command, words) in [
        ("listen = '0.0.0.0:0'", "validate", "only HTTPS"),
        ("listen = '7480'", "validate", "127.0.0.1:7480"),
        (
            "key = 'own.key'",
            "validate",
            "both a certificate and its key",
        ),
        (
            "certificate = 'own.crt'\nkey = 'other.key'",
            "run --no-deploy",
            "other.key for HTTPS",
        ),
    ] {
        scratch.configure(&format!("[http]\n{settings}"));
        scratch.tapline(command).refused(&[words]);
    }

    scratch.configure("[http]\ncertificate = 'own.crt'\nkey = 'own.key'\ntoken_for_reads = true");
    let _controller = Controller::run(&scratch, &mut scratch.tapline_command("run --no-deploy"));
    let url = state_file(&scratch, "url");
    let certificate = scratch.path("own.crt");
    let get = |path: &str, header: &str| {
        let options = ["--cacert", certificate.to_str().unwrap(), "-H", header];
        curl(&format!("{url}{path}"), &options)
    };
    for read in READS {
        let refused = get(read, "Accept: */*").is(401);
        assert!(!refused.body.contains("No Active Configuration"));
        get(read, &bearer(&scratch, "read-token")).is(200);
    }
    get("healthz", "Accept: */*").is(503);
    get("healthz?live", "Accept: */*").is(200);

    let remote = |arguments: &str| scratch.tapline(&format!("{arguments} --controller {url}"));
    let read_token = "--token-file tapline.toml.state/read-token";
    let status = remote(&format!("status --ca own.crt {read_token}")).exited(1);
    assert_mentions(&status.stdout, &["No Active Configuration"]);
    remote("status --ca own.crt").refused(&["token", "--token-file"]);
    remote(&format!("stop --all --ca own.crt {read_token}")).refused(&["can only read"]);
    remote(&format!("status --ca other.crt {read_token}"))
        .refused(&["Unable to contact controller", "certificate"]);
}
