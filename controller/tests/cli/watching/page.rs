//! The web page, in Chromium.

use super::{AWKWARD_SHOWN, shop_with, state_file};
use crate::support::browser::{Browser, ENTER};
use crate::support::controller::{Controller, ONE_REQUEST, request, table};

const NAME: &str = "all \"ours\" ?#%41 名";

#[test]
fn an_operator_watches_stops_starts_and_reloads() {
    if !Browser::can_run() {
        return println!("SKIPPED: the page, since this user cannot make Chromium's sandbox");
    }
    let scratch = shop_with(12);
    let mut controller = Controller::start(
        &scratch,
        &ONE_REQUEST.replace("requests.all", &format!("requests.'{NAME}'")),
    );
    let browser = Browser::start();
    let loaded = controller.wait_for("Replicating");
    let url = state_file(&scratch, "url");
    browser.open(&url);
    browser.wait_for("#verdict", &["All is well", "Replicating"]);
    browser.wait_for(
        "#requests",
        &["14 Replicating", "Not listed: 4 Replicating"],
    );
    browser.press("body", "/img");
    browser.wait_for(".tables", &[AWKWARD_SHOWN]);
    assert_eq!(
        browser.evaluate("document.querySelectorAll('.tables tbody, main img').length"),
        1
    );
    browser.press("#search", "\u{e003}\u{e003}tem");

    // Refreshes must not take the focus from the keyboard's user.
    scratch.write("INSERT INTO item SELECT value, 'nail' FROM generate_series(2, 1235)");
    browser.wait_for(".tables", &["1,234"]);
    assert_eq!(browser.evaluate("document.activeElement.id"), "search");
    let plotted = browser.evaluate("document.querySelector('.plot svg').ariaLabel");
    assert!(
        !plotted.as_str().unwrap().ends_with("at most 0"),
        "{plotted}"
    );
    let others = "performance.getEntriesByType('resource').map((it) => it.name)\
                  .filter((name) => !name.startsWith(location.origin)).join()";
    assert_eq!(browser.evaluate(others), "");
    assert_eq!(browser.errors(), [""; 0]);

    browser.press(&format!("[aria-label='Stop {NAME}']"), ENTER);
    browser.press("dialog[open] #token", &format!("mistaken{ENTER}"));
    browser.wait_for("dialog[open]", &["the token is wrong"]);
    assert_eq!(request(&controller.status(), NAME)["stopped"], false);
    browser.press(
        "dialog[open] #token",
        &(state_file(&scratch, "token") + ENTER),
    );
    browser.wait_for(".notice.good", &["Stop", NAME]);
    browser.wait_for(
        "#page",
        &["Needs attention", "14 Replication offline", "Stopped"],
    );
    assert_eq!(request(&controller.status(), NAME)["stopped"], true);

    browser.click("[aria-label='Forget token']");
    browser.open(scratch.tapline("status --link").succeeded().stdout.trim());
    browser.wait_for(".masthead", &["Forget token"]);
    assert_eq!(browser.evaluate("location.href"), url);
    browser.click(&format!("[aria-label='Start {NAME}']"));
    browser.wait_for("#verdict", &["All is well"]);

    scratch.plain_sql("copy.db", ".timeout 120000\nDELETE FROM item");
    browser.click(&format!("[aria-label='Reload item of {NAME} in copy']"));
    browser.click("dialog[open] #confirm");
    browser.wait_for(".tables", &["1,235 rows in"]);
    browser.click(".tables .disclosure");
    browser.wait_for(".tables .messages", &["1235 rows"]);
    let reloaded = controller.wait_for("Replicating");
    assert_eq!(scratch.difference(), Ok(()));
    let load = |status| &table(status, NAME, "t000")["initial_state"];
    assert_eq!(load(&loaded), load(&reloaded));

    controller.stop();
    browser.wait_for(".masthead", &["Unable to contact controller", "last heard"]);
}
