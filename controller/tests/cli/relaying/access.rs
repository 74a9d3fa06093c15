//! Logins, TLS, the least permissions, and what a relay refuses.

use tapline_testbed::{Broker, Cluster, wait_until};

use super::relay;
use crate::support::{Process, Scratch, eventually};

/// A test user's key pair, made for this file.
const NKEY: &str = "UCHS4OYCIQ3SIB573ZR4OXKJQQFGCSQ3YVXHBMSMFJYMRBWA22I5CQRQ";
const SEED: &str = "SUAN2RYZ7MDKS6MB7U3V4EDDAUAZZP2I654GDSRDLOV557ENWVSYXOT5AM";

/// The two users that the manual shows, for the stream `shop`.
fn documented_users() -> &'static str {
    let manual = include_str!("../../../../docs/nats.md");
    let block = manual
        .split("```")
        .find(|block| block.contains("authorization {"));
    block.unwrap().trim_start_matches("text")
}

#[test]
fn the_documented_permissions_suffice_over_tls_and_less_is_named() {
    let (broker, certificates) = Broker::with_tls(documented_users());
    let scratch = Scratch::shop("WAL");
    let url = |login: &str, host: &str, stream: &str| {
        let [authority, client, key] = [
            &certificates.authority,
            &certificates.client,
            &certificates.client_key,
        ]
        .map(|it| it.display());
        let port = broker.port();
        format!(
            "'tls://{login}@{host}:{port}/{stream}?tlsca={authority}&tlscert={client}&tlskey={key}'"
        )
    };
    let _relay = relay(
        &scratch,
        &format!(
            "sqlite:shop.db {}",
            url("relay:first-secret", "localhost", "shop")
        ),
    );
    let replicate =
        |url: String| scratch.tapline(&format!("replicate {url} sqlite:copy.db --once"));
    let site = url("site:second-secret", "localhost", "shop");
    replicate(site.clone()).succeeded();
    // Enough for the broker's flow control to ask.
    scratch
        .write("INSERT INTO item SELECT value, hex(randomblob(9000)) FROM generate_series(3, 500)");
    replicate(site.clone()).succeeded();
    assert_eq!(scratch.difference(), Ok(()));
    assert!(!broker.log().contains("Violation"), "{}", broker.log());

    let ran = replicate(url("site:wrong-secret", "localhost", "shop")).refused(&["authorization"]);
    assert!(!ran.stderr.contains("secret"));
    replicate(url("site:second-secret", "localhost", "other"))
        .refused(&["Permissions", "tapline.other"]);
    replicate(url("site:second-secret", "127.0.0.1", "shop")).refused(&["certificate"]);
    replicate(site.replace("authority.crt", "other.crt")).refused(&["certificate"]);
}

#[test]
fn an_nkey_logs_in_and_a_stream_has_one_relay_and_one_source() {
    let broker = Broker::start(&format!("authorization {{ users: [{{ nkey: {NKEY} }}] }}"));
    let scratch = Scratch::shop("WAL");
    std::fs::write(scratch.path("user.nk"), format!("{SEED}\r\n")).unwrap();
    let plain = format!("nats://{}/shop", broker.server());
    let url = format!("{plain}?nkey=user.nk");
    let refused = |arguments: String, words: &[&str]| {
        scratch.tapline(&arguments).refused(words);
    };
    refused(format!("relay sqlite:shop.db {plain}"), &["authorization"]);
    refused(
        format!("relay sqlite:shop.db {}", url.replace("nats:", "tls:")),
        &["TLS"],
    );
    refused(
        format!("relay sqlite:shop.db {url} --replicas 3"),
        &["--replicas"],
    );
    refused(
        format!("relay sqlite:shop.db {url} --max-bytes 1KiB"),
        &["4 MiB"],
    );

    let mistaken = scratch.tapline(&format!("relay sqlite:shop.db {plain}?nkey={SEED}"));
    assert!(!mistaken.refused(&["nkey file"]).stderr.contains(SEED));

    let mut first = relay(&scratch, &format!("sqlite:shop.db {url}"));
    let mut by_environment =
        scratch.tapline_command(&format!("replicate {plain} sqlite:copy.db --once"));
    Process::run(by_environment.env("NATS_NKEY", "user.nk"), "").succeeded();
    assert_eq!(scratch.difference(), Ok(()));
    refused(
        format!("relay sqlite:shop.db {url}"),
        &["another relay", "shop.db"],
    );
    refused(
        format!("replicate {url} sqlite:shop.db --replace"),
        &["is the source"],
    );
    refused(format!("journal check {url}"), &["relay's machine"]);

    first.signal("TERM");
    first.wait().succeeded();
    let other = Scratch::shop("WAL");
    refused(
        format!("relay sqlite:{} {url}", other.path("shop.db").display()),
        &["not this source's"],
    );
}

#[test]
fn of_two_relays_that_start_together_one_stays() {
    let (broker, scratch) = (Broker::start(""), Scratch::shop("WAL"));
    broker.signal("STOP");
    let arguments = format!("relay sqlite:shop.db nats://{}/shop", broker.server());
    let mut relays = [(); 2].map(|()| Process::start(&mut scratch.tapline_command(&arguments)));
    broker.signal("CONT");
    let ended =
        eventually(|| (relays.iter_mut().position(|it| !it.is_running())).ok_or_else(String::new));
    relays[ended].wait().refused(&["another relay"]);
    let once = format!(
        "replicate nats://{}/shop sqlite:copy.db --once",
        broker.server()
    );
    scratch.tapline(&once).succeeded();
}

#[test]
fn a_creds_file_logs_in_and_its_account_and_user_set_the_limits() {
    let (broker, credentials) = Broker::with_operator(16 << 20, 8192);
    let scratch = Scratch::shop("WAL");
    scratch.write("UPDATE item SET name = randomblob(50000)");
    let as_saved = credentials.replace('\n', "\r\n");
    std::fs::write(scratch.path("user.creds"), as_saved).unwrap();
    let url = format!("nats://{}/shop?creds=user.creds", broker.server());
    let serving = format!("sqlite:shop.db {url}");
    (scratch.tapline(&format!("relay {serving}"))).refused(&["--max-bytes"]);
    relay(&scratch, &format!("{serving} --max-bytes 4MiB")).kill();
    (scratch.tapline(&format!("relay {serving} --max-bytes 32MiB"))).refused(&["--max-bytes"]);
    let _relay = relay(&scratch, &format!("{serving} --max-bytes 8MiB"));
    (scratch.tapline(&format!("replicate {url} sqlite:copy.db --once"))).succeeded();
    assert_eq!(scratch.difference(), Ok(()));
}

#[test]
fn the_servers_that_a_cluster_announces_take_over_with_and_without_tls() {
    for with_tls in [false, true] {
        let ((mut cluster, certificates), scratch) = (Cluster::traced(with_tls), Scratch::new());
        let [first, others @ ..] = &mut cluster.brokers;
        let options = certificates.map_or(String::new(), |it| {
            let [authority, client, key] = [it.authority, it.client, it.client_key];
            let [authority, client, key] = [&authority, &client, &key].map(|it| it.display());
            format!("?tlsca={authority}&tlscert={client}&tlskey={key}")
        });
        let greetings = |broker: &Broker| broker.log().matches("PUB tapline.shop.calls").count();
        wait_until("it has a route", || first.log().contains("RS+"));
        // With no relay, it connects again and again.
        let url = format!("'nats://localhost:{}/shop{options}'", first.port());
        let mut site = scratch.tapline_command(&format!("replicate {url} sqlite:copy.db"));
        let mut site = Process::start(&mut site);
        wait_until("it has been told of the others", || greetings(first) > 2);
        first.kill();
        wait_until("another is greeted", || {
            site.assert_running();
            others.iter().any(|other| greetings(other) > 0)
        });
    }
}
