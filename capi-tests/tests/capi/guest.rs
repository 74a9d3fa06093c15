//! The library does not kill, corrupt or hang its host. The scenarios are in `c/guest/`.
//!
//! After each one the host must have lived, the library must have printed nothing, and the
//! journal must hold exactly what was acknowledged.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use tapline::{GapCause, Journal, Options};

use crate::ledger;
use crate::program::{GNU_C, Link, compile, run};

/// Set where this test runs again on a small file system of its own, to the compiled host.
const ON_SMALL_DISK: &str = "TAPLINE_TEST_HOST_ON_SMALL_DISK";

const APPEND_POINTS: [&str; 4] = [
    "append-locked",
    "append-torn",
    "append-copied",
    "append-noted",
];

static HOST: LazyLock<PathBuf> = LazyLock::new(|| {
    let sources = [
        "guest/disk.c",
        "guest/faults.c",
        "guest/host.c",
        "guest/limits.c",
        "guest/manners.c",
        "guest/processes.c",
        "guest/size.c",
    ];
    env::var_os(ON_SMALL_DISK).map_or_else(
        || compile("guest", &sources, GNU_C, Link::Dlopen),
        PathBuf::from,
    )
});

/// Returns the gaps in the journal.
fn play_in(mode: &str, scenario: &str, argument: &str) -> Vec<GapCause> {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path().join("journal");
    let options = Options {
        create: true,
        ..Options::default()
    };
    // With a consumer and room to spare, nothing is pruned before it has been checked.
    let journal = Journal::open(&dir, &options).unwrap();
    journal.configure(Some(64 << 30), None).unwrap();
    journal.subscribe("test", false).unwrap();
    drop(journal);

    let ledger = run(Command::new(&*HOST)
        .current_dir(&scratch)
        .args([scenario, mode, argument]));
    ledger::check(&ledger, &dir)
}

fn play(scenario: &str, argument: &str) {
    for mode in ["durable", "nosync"] {
        assert_eq!(
            play_in(mode, scenario, argument),
            [],
            "{scenario} {mode} {argument}"
        );
    }
}

fn has_crash_points() -> bool {
    if !cfg!(debug_assertions) {
        eprintln!(
            "SKIPPED: hosts that stop, panic or die in an append: a release build has no crash points"
        );
    }
    cfg!(debug_assertions)
}

#[test]
fn a_simulated_full_disk_refuses_and_then_goes_on() {
    play("full_disk", "simulated");
    play("restart_on_a_full_disk", "simulated");
}

#[test]
fn a_real_full_disk_refuses_and_then_goes_on() {
    if env::var_os(ON_SMALL_DISK).is_some() {
        play("full_disk", "real");
        return play("restart_on_a_full_disk", "real");
    }
    // The mount exists only in a namespace that ends with the command.
    let mount_point = tempfile::tempdir().unwrap();
    let on_small_disk = || {
        let mut command = Command::new("unshare");
        let script = r#"mount -t tmpfs -o size=160m tmpfs "$TMPDIR" && exec "$@""#;
        command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
        command.env("TMPDIR", mount_point.path());
        command
    };
    if !on_small_disk()
        .arg("true")
        .output()
        .is_ok_and(|output| output.status.success())
    {
        return eprintln!(
            "SKIPPED: a real full disk: no tmpfs may be mounted here (the simulated one has run)"
        );
    }
    let this_test = [
        "--exact",
        "--nocapture",
        "guest::a_real_full_disk_refuses_and_then_goes_on",
    ];
    let report = run(on_small_disk()
        .env(ON_SMALL_DISK, &*HOST)
        .arg(env::current_exe().unwrap())
        .args(this_test));
    assert!(report.contains("1 passed"), "{report}");
}

#[test]
fn an_io_error_is_a_status() {
    play("io_error", "");
}

#[test]
fn a_failed_sync_stops_all_writers_until_the_journal_is_reopened() {
    for threads in ["1", "8"] {
        play_in("durable", "failed_sync", threads);
    }
}

#[test]
fn a_deleted_folder_is_noticed_by_the_next_segment() {
    play("deleted_folder", "gone");
    play("deleted_folder", "replaced");
}

#[test]
fn a_stopped_host_keeps_its_lock_until_it_goes_on_or_dies() {
    for point in APPEND_POINTS.into_iter().filter(|_| has_crash_points()) {
        play("stopped_then_continued", point);
        play("stopped_then_killed", point);
    }
}

#[test]
fn a_panic_is_a_status() {
    let points = APPEND_POINTS
        .into_iter()
        .chain(["segment-opened", "segment-ended"]);
    for point in points.filter(|_| has_crash_points()) {
        play("panic", point);
    }
}

#[test]
fn a_forked_child_can_use_only_handles_of_its_own() {
    play("fork_with_open_transactions", "");
    play("fork_beside_busy_threads", "");
}

#[test]
fn an_executed_program_inherits_no_file() {
    play("exec_inherits_nothing", "");
}

#[test]
fn a_child_does_not_keep_its_dead_parent_alive() {
    if has_crash_points() {
        play("orphan", "fork");
        play("orphan", "exec");
    }
}

#[test]
fn a_host_may_exit_with_writers_open() {
    play("exit_with_writers_open", "");
}

#[test]
fn the_library_can_be_unloaded_and_loaded_again() {
    play("unload_and_reload", "");
    play("unload_with_writers_open", "");
}

#[test]
fn no_handler_is_installed_and_library_threads_block_all_signals() {
    play("signals_are_left_alone", "");
}

#[test]
fn a_cancelled_thread_finishes_its_call() {
    play("a_thread_is_cancelled", "");
}

#[test]
fn no_file_takes_the_place_of_a_closed_standard_stream() {
    play("standard_streams_are_closed", "");
}

#[test]
fn every_call_bears_a_storm_of_signals() {
    play("signal_storm", "");
}

#[test]
fn a_low_limit_on_open_files_is_a_status() {
    play("few_open_files", "");
}

#[test]
fn a_low_limit_on_file_size_is_a_status() {
    for bytes in ["0", "100000", "1500000"] {
        play("small_files_from_the_start", bytes);
    }
}

#[test]
fn a_limit_on_file_size_may_be_lowered_while_the_host_runs() {
    for bytes in ["0", "100000", "1500000"] {
        play("small_files_while_running", bytes);
    }
}

#[test]
fn users_of_one_group_share_a_journal() {
    if std::fs::metadata("/proc/self").unwrap().uid() != 0 {
        return eprintln!("SKIPPED: several users on one journal: only root can be several users");
    }
    play("users_of_one_group", "");
}

#[test]
fn ten_thousand_idle_writers_are_cheap() {
    assert_eq!(play_in("nosync", "idle_writers", ""), []);
}

/// 5 GB under `make torture`. Otherwise still three times the heap that the host may use.
#[test]
fn torture_by_a_giant_transaction_takes_little_heap() {
    let is_torture = env::var_os("TAPLINE_TORTURE").is_some();
    play("giant_transaction", if is_torture { "5120" } else { "200" });
}
