//! `deploy`.

use serde_json::{Value, json};

use super::{NETWORK, add_rows, holders, ids, network, wait_for_ids};
use crate::support::controller::{consumer, request, table};
use crate::support::{Controller, ONE_REQUEST, Process, Scratch, assert_mentions, open};

#[test]
fn a_deploy_disturbs_only_what_has_changed_and_a_failed_one_nothing() {
    let scratch = network();
    scratch.configure(NETWORK);
    let mut controller = Controller::run(&scratch, &mut scratch.tapline_command("run --no-deploy"));
    assert_eq!(controller.status()["state"], "No Active Configuration");
    let rehearsed = controller.deploy(NETWORK, "--dry-run").succeeded();
    assert_mentions(
        &rehearsed.stdout,
        &["+ requests.stock", "nothing was deployed"],
    );
    assert!(!scratch.path("east.db").exists());
    controller.deploy(NETWORK, "--wait").succeeded();
    assert_eq!(ids(&scratch, "east.bin"), "1");
    let before = controller.wait_for("Replicating");

    controller.deploy(NETWORK, "--drain-timeout 4").exited(2);
    let clash = NETWORK.replace("[\"sale\"]", "[\"sale\", \"item\"]");
    controller.deploy(&clash, "").refused(&["\"item\""]);
    assert_eq!(controller.status()["state"], "Deploy Failed");
    add_rows(&scratch, 2);
    wait_for_ids(&scratch, &["east.sale", "west.item"], "1,2");
    assert_mentions(
        &controller.deploy(NETWORK, "").succeeded().stdout,
        &["nothing has changed"],
    );
    assert_eq!(controller.status()["state"], "Replicating");

    let next = format!(
        "{NETWORK}[requests.sales.table.sale]\nwhere = \"id > 1\"\n\
         [requests.snapshot]\nsource = \"shop\"\ntargets = [\"west\"]\nkind = \"copy\"\nprefix = \"old_\""
    );
    let deployed = controller.deploy(&next, "--wait --json").succeeded().json();
    let altered = json!({"action": "alter", "section": "requests.sales", "details": ["table.sale.where = \"id > 1\""]});
    assert_eq!(deployed["changes"][0], altered);
    assert_eq!(
        [ids(&scratch, "east.sale"), ids(&scratch, "west.old_sale")],
        ["2", "1,2"]
    );
    add_rows(&scratch, 3);
    wait_for_ids(&scratch, &["west.item"], "1,2,3");
    assert_eq!(ids(&scratch, "west.old_item"), "1,2");
    let after = controller.wait_for_request("snapshot", "Initial State Complete");
    assert_eq!(after["well"], true, "{after:#}");
    for (name, its_table) in [("items", "item"), ("stock", "bin")] {
        let load = |status| &table(status, name, its_table)["initial_state"];
        assert!(
            load(&before).is_object() && load(&before) == load(&after),
            "{name} was reloaded"
        );
    }
    scratch.tapline("verify --request sales").succeeded();
    scratch.plain_sql("east.db", "INSERT INTO sale VALUES (1, 'first')");
    let found = scratch.tapline("verify --request sales").exited(1);
    assert_mentions(&found.stdout, &["1 extra", "--request sales --repair"]);
    let started = |status| &consumer(status, "shop", "east")["started"];
    assert_eq!(started(&before), started(&after));
}

#[test]
fn what_is_removed_is_drained_first_and_then_holds_no_journal() {
    let scratch = network();
    let mut controller = Controller::start(&scratch, NETWORK);
    controller.wait_for("Replicating");
    assert_eq!(holders(&scratch, "shop"), ["east.db", "west.db"]);

    let in_the_way = open(&scratch.path("west.db")).unwrap();
    in_the_way.execute_batch("BEGIN IMMEDIATE").unwrap();
    add_rows(&scratch, 2);
    let without_west = NETWORK.replace("[\"east\", \"west\"]", "[\"east\"]");
    scratch.configure(&without_west);
    let mut deploy = Process::start(&mut scratch.tapline_command("deploy"));
    deploy.wait_for_output("~ requests.items");
    add_rows(&scratch, 3);
    wait_for_ids(&scratch, &["east.item"], "1,2,3");
    let mut overruled = std::mem::replace(
        &mut deploy,
        Process::start(&mut scratch.tapline_command("deploy")),
    );
    overruled
        .wait()
        .refused(&["nothing was deployed", "a later command"]);
    deploy.assert_running();
    drop(in_the_way);
    deploy.wait().succeeded();
    assert!(ids(&scratch, "west.item").starts_with("1,2"));
    assert_eq!(holders(&scratch, "shop"), ["east.db"]);

    scratch.tapline("stop stock").succeeded();
    add_rows(&scratch, 4);
    let (without_stock, _) = without_west.split_once("[requests.stock]").unwrap();
    controller
        .deploy(without_stock, "")
        .refused(&["not drained", "--drain-timeout 0"]);
    assert_eq!(holders(&scratch, "depot"), ["east.db"]);
    let deployed = controller
        .deploy(without_stock, "--drain-timeout 0")
        .succeeded();
    assert_mentions(&deployed.stderr, &["tapline capture remove"]);
    assert_eq!(holders(&scratch, "depot"), [""; 0]);
    assert_eq!(request(&controller.status(), "stock"), &Value::Null);

    controller.deploy("", "").refused(&["is empty"]);
    controller.deploy("# Nothing.", "").succeeded();
    assert_eq!(controller.status()["state"], "No Active Configuration");
    assert_eq!(holders(&scratch, "shop"), [""; 0]);
}

#[test]
fn a_server_is_waited_for_and_its_password_is_never_stored_or_shown() {
    let (scratch, database) = (Scratch::shop("WAL"), tapline_testbed::postgres().database());
    let (user, password) = (format!("{}_user", database.name()), "hunter2 @&?/");
    database.execute(&format!(
        "CREATE ROLE {user} LOGIN PASSWORD '{password}'; ALTER DATABASE {} OWNER TO {user}",
        database.name()
    ));
    let proxy = database.server().proxy();
    proxy.refuse();
    let config = format!(
        "{}[targets.server]\nurl = \"postgres://{user}@127.0.0.1:{}/{}\"\npassword = {{ env = \"SECRET\" }}",
        ONE_REQUEST.replace("[\"copy\"]", "[\"copy\", \"server\"]"),
        proxy.port(),
        database.name(),
    );
    scratch.configure(&config);
    let run = |secret| {
        let mut command = scratch.tapline_command("run");
        command.envs(Some(("SECRET", password)).filter(|_| secret));
        Controller::run(&scratch, &mut command)
    };
    let mut controller = run(true);
    let status = controller.wait_until(|it| consumer(it, "shop", "copy")["state"] == "Replicating");
    assert_eq!(
        consumer(&status, "shop", "server")["state"],
        "Not replicating - offline"
    );
    scratch.tapline("stop all").succeeded();
    scratch.tapline("start all").refused(&["shop -> server"]);
    proxy.resume();
    let status = controller.wait_for("Replicating");
    assert_eq!(database.value("SELECT count(*) FROM item"), "2");
    let deployed = controller
        .deploy(&format!("{config}\nparallel = 2"), "")
        .succeeded();
    assert_mentions(&deployed.stdout, &["~ targets.server", "parallel = 2"]);

    let stored = std::fs::read_to_string(scratch.path("tapline.toml.state/state.json")).unwrap();
    for text in [
        status.to_string(),
        deployed.stdout,
        controller.log(),
        stored,
    ] {
        assert!(
            !text.contains("hunter2") && !text.contains("%68%75"),
            "{text}"
        );
    }
    controller.stop();
    scratch.write("INSERT INTO item VALUES (3, 'later')");
    let status = run(false).wait_until(|it| consumer(it, "shop", "copy")["state"] == "Replicating");
    assert_mentions(
        &consumer(&status, "shop", "server")["messages"].to_string(),
        &["SECRET"],
    );
    assert_eq!(status["state"], "Deploy Failed");
    assert_mentions(&status["messages"].to_string(), &["SECRET", "is not set"]);
}

#[test]
fn a_postgresql_source_is_captured_by_a_run_and_not_by_validate() {
    let (scratch, source) = (Scratch::new(), tapline_testbed::postgres_host().database());
    source.execute("CREATE TABLE item(id int PRIMARY KEY); INSERT INTO item VALUES (1)");
    let slots = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()";
    let config = ONE_REQUEST.replace("sqlite:shop.db", &source.url());
    scratch.configure(&config);
    assert_mentions(
        &scratch.tapline("validate").succeeded().stdout,
        &["1 table"],
    );
    assert_eq!(source.value(slots), "0");

    let mut controller = Controller::start(&scratch, &config);
    controller.wait_for("Replicating");
    scratch.tapline("stop all").succeeded();
    source.execute("INSERT INTO item VALUES (2)");
    controller.process.kill();
    let controller = Controller::start(&scratch, &config);
    assert_eq!(ids(&scratch, "copy.item"), "1");
    scratch.tapline("start all").succeeded();
    let removal = format!("capture remove {}", source.url());
    (scratch.tapline(&removal)).refused(&["is running", "out of the configuration"]);
    source.execute("INSERT INTO item VALUES (3)");
    controller.deploy("# Nothing.", "").succeeded();
    assert_eq!(ids(&scratch, "copy.item"), "1,2,3");
    assert!(!controller.log().contains("Initial State"));
    assert_eq!(
        scratch.check(&source.url())["journal"]["consumers"],
        json!([])
    );
    scratch.tapline(&removal).succeeded();
}

#[test]
fn a_secret_that_is_missing_at_a_restart_holds_up_only_its_own_consumers() {
    let scratch = network();
    let config = NETWORK.replace("\"sqlite:west.db\"", "{ file = \"west.url\" }");
    let provide = || std::fs::write(scratch.path("west.url"), "sqlite:west.db").unwrap();
    provide();
    let mut controller = Controller::start(&scratch, &config);
    controller.wait_for("Replicating");
    controller.stop();
    std::fs::remove_file(scratch.path("west.url")).unwrap();
    add_rows(&scratch, 2);

    let mut controller = Controller::start(&scratch, &config);
    wait_for_ids(&scratch, &["east.item", "east.bin"], "1,2");
    let before = controller.wait_for("Deploy Failed");
    assert_mentions(
        &consumer(&before, "shop", "west")["messages"].to_string(),
        &["west.url"],
    );
    assert_eq!(ids(&scratch, "west.item"), "1");
    provide();
    wait_for_ids(&scratch, &["west.item"], "1,2");
    let after = controller.wait_for("Replicating");
    let started = |status| &consumer(status, "shop", "east")["started"];
    assert_eq!(started(&before), started(&after));
    assert!(!controller.log().contains("Initial State"));
}

#[test]
fn a_request_is_not_removed_while_an_offline_table_has_a_queue() {
    let scratch = network();
    let config = format!("{NETWORK}on_error = \"table-offline\"");
    let mut controller = Controller::start(&scratch, &config);
    controller.wait_for("Replicating");
    scratch.plain_sql("east.db", "CREATE UNIQUE INDEX once ON bin (name)");
    super::write(&scratch, "depot.db", "INSERT INTO bin VALUES (2, 'first')");
    controller.wait_for_request("stock", "Replication offline");
    let (without_stock, _) = config.split_once("[requests.stock]").unwrap();
    controller
        .deploy(without_stock, "")
        .refused(&["not drained", "\"bin\""]);
    scratch.plain_sql("east.db", "DROP INDEX once");
    scratch.tapline("start stock").succeeded();
    controller.deploy(without_stock, "").succeeded();
    assert_eq!(ids(&scratch, "east.bin"), "1,2");
}

#[test]
fn a_deploy_whose_consumer_cannot_start_is_rolled_back_unless_history_would_be_lost() {
    let scratch = network();
    let config = format!(
        "{NETWORK}[targets.north]\nurl = 'sqlite:north.db'\n[targets.south]\nurl = 'sqlite:south.db'\n"
    );
    let mut controller = Controller::start(&scratch, &config);
    let before = controller.wait_for("Replicating");
    let mut rival =
        Process::start(&mut scratch.tapline_command("replicate sqlite:depot.db sqlite:north.db"));
    rival.wait_for_output("caught up");
    let onward = |config: &str| {
        let config = config.replace("[\"east\", \"west\"]", "['east', 'south']");
        config + "[requests.more]\nsource = 'depot'\ntargets = ['north']"
    };

    (controller.deploy(&onward(&config), "")).refused(&[
        "rolled back",
        "depot -> north",
        "another consumer",
    ]);
    add_rows(&scratch, 2);
    wait_for_ids(&scratch, &["east.item", "west.item", "north.bin"], "1,2");
    let after = controller.wait_for("Deploy Failed");
    assert_eq!(
        (request(&after, "more"), &after["deployed"]),
        (&Value::Null, &before["deployed"])
    );
    assert_eq!(holders(&scratch, "shop"), ["east.db", "west.db"]);
    assert_eq!(holders(&scratch, "depot"), ["east.db", "north.db"]);
    assert!(
        !controller.log().contains("reloading"),
        "{}",
        controller.log()
    );

    let history =
        "[requests.log]\nsource = 'shop'\ntargets = ['east']\nstrategy = 'cdc'\nprefix = 'log_'";
    controller
        .deploy(&(config.clone() + history), "--wait")
        .succeeded();
    (controller.deploy(&onward(&config), "")).refused(&[
        "the deploy stands",
        "\"log\"",
        "another consumer",
    ]);
    rival.kill();
    scratch.tapline("start more").succeeded();
}
