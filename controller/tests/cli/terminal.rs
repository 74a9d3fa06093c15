//! On a terminal, which `script` provides.

use crate::support::{Process, Scratch, assert_mentions};

const ERASE_LINE: &str = "\u{1b}[2K";

pub fn on_a_terminal(scratch: &Scratch, arguments: &str) -> Process {
    let mut script = scratch.command("script");
    let command = format!("stty cols 100 rows 24; exec \"$TAPLINE\" {arguments}");
    script.args([
        "--quiet",
        "--flush",
        "--return",
        "--command",
        &command,
        "/dev/null",
    ]);
    Process::start(
        script
            .env("TAPLINE", env!("CARGO_BIN_EXE_tapline"))
            .env("TERM", "xterm")
            .env("SHELL", "/bin/sh"),
    )
}

#[test]
fn long_work_shows_a_bar_and_takes_it_away() {
    let scratch = Scratch::captured(
        "CREATE TABLE item(name); INSERT INTO item SELECT value FROM generate_series(1, 50000)",
    );
    for (arguments, bar, conclusion) in [
        (
            "replicate sqlite:shop.db sqlite:copy.db --once",
            "% loading item",
            "done: loaded 50,000 rows",
        ),
        (
            "verify sqlite:shop.db sqlite:copy.db",
            "% comparing item",
            "equal: 50,000 rows",
        ),
        ("journal check sqlite:shop.db", "% checking", "sound: "),
    ] {
        let screen = on_a_terminal(&scratch, arguments).wait().succeeded().stdout;
        assert_mentions(&screen, &[bar, conclusion]);
        let after_the_bar = screen.rsplit_once(bar).unwrap().1;
        assert_mentions(after_the_bar.split('\n').next().unwrap(), &[ERASE_LINE]);

        let piped = scratch.tapline(arguments).succeeded();
        assert!(
            !piped.stdout.contains('\u{1b}') && piped.stderr.is_empty(),
            "{piped:?}"
        );
    }
}

#[test]
fn following_shows_live_figures_until_ctrl_c() {
    let scratch = Scratch::shop("WAL");
    let mut terminal = on_a_terminal(&scratch, "replicate sqlite:shop.db sqlite:copy.db");
    terminal.wait_for_output("caught up");
    scratch.write("DELETE FROM item");
    terminal.wait_for_output("applied 1 transaction with 2 changes");
    terminal.send("\u{3}");
    assert_mentions(
        &terminal.wait().succeeded().stdout,
        &["stopped: loaded 2 rows"],
    );
}
