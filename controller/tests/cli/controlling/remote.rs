//! What a deploy through the controller's port may and may not do.

use super::ids;
use crate::support::{Controller, ONE_REQUEST, Scratch};

#[test]
fn a_remote_deploy_runs_no_code_and_sends_no_secret_away() {
    let (scratch, outside) = (Scratch::shop("WAL"), Scratch::new());
    let receiver = "[[alerts]]\ncommand = [\"true\"]\n";
    let deployed = format!("{receiver}{ONE_REQUEST}");
    scratch.configure(&deployed);
    let mut command = scratch.tapline_command("run");
    let command = command
        .env("PGPASSWORD", "hunter2")
        .env("MYSQL_PWD", "hunter2")
        .env("NATS_TOKEN", "hunter2");
    let mut controller = Controller::run(&scratch, command);
    let url = std::fs::read_to_string(scratch.path("tapline.toml.state/url")).unwrap();
    let remotely = |verb: &str, text: &str| {
        std::fs::write(scratch.path("next.toml"), text).unwrap();
        let token = "--token-file tapline.toml.state/token";
        scratch.tapline(&format!(
            "{verb} --config next.toml --controller {url} {token}"
        ))
    };

    // No request uses these, so nothing would connect to them even if they were let through.
    let target = |settings: &str| format!("{deployed}[targets.new]\n{settings}");
    let source = |url: &str| format!("{deployed}[sources.new]\nurl = '{url}'");
    let by_socket =
        |url: &str| target(&format!("url = '{url}={}'", outside.path("none").display()));
    let far_file = format!("url = \"sqlite:{}\"", outside.path("far.db").display());
    for (text, reason) in [
        (deployed.replace("true", "false"), "alert command"),
        (
            format!("{deployed}exit = {{ library = \"mask.so\" }}"),
            "user exit",
        ),
        (
            format!("{deployed}[[alerts]]\nwebhook = {{ env = \"PGPASSWORD\" }}"),
            "secret",
        ),
        (
            target("url = \"mysql://db.invalid/x\"\npassword = { file = \"none\" }"),
            "secret",
        ),
        (target("url = \"postgres://db.invalid/x\""), "passwords"),
        (target("url = \"mysql://db.invalid/x\""), "passwords"),
        (
            target("url = \"postgres://me:mine@db.invalid/x?sslkey=key\""),
            "keys",
        ),
        (source("nats://broker.invalid/x"), "passwords"),
        (source("nats://mine@broker.invalid/x?creds=key"), "keys"),
        (by_socket("postgres://me:mine@/x?host"), "socket"),
        (by_socket("mysql://me:mine@db.invalid/x?socket"), "socket"),
        (source("journal:."), "folder"),
        (
            format!(
                "{deployed}[targets]\nnew = ['mysql://db.invalid/x', {{ env = 'MYSQL_PWD' }}, 1]"
            ),
            "without its keys",
        ),
        (
            target("url = 'sqlite:new.db'\nparallel = 9223372036854775808"),
            "no room",
        ),
        (target("url = 'sqlite:profile.sh'"), "does not end in"),
        (target("url = 'jsonl:profile.sh'"), "does not end in"),
        (target(&far_file.replace("sqlite:", "jsonl:")), "folder"),
        (target(&far_file), "folder"),
        (target("url = \"sqlite:none/../../far.db\""), "folder"),
        (
            target("url = \"sqlite:tapline.toml.state/far.db\""),
            "folder",
        ),
    ] {
        for verb in ["validate", "deploy"] {
            remotely(verb, &text).refused(&["next.toml:", "a remote deploy cannot", reason]);
        }
    }

    let more = target(
        "url = \"sqlite:new.db\"\n[targets.spare]\nurl = \"postgres://me:mine@db.invalid/x\"",
    );
    remotely(
        "deploy --wait",
        &more.replace("[\"copy\"]", "[\"copy\", \"new\"]"),
    )
    .succeeded();
    assert_eq!(ids(&scratch, "new.item"), "1,2");
    controller.wait_for("Replicating");
}
