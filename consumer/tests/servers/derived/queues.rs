//! Queue files, whose records get keys of the target's.

use tapline_consumer::ErrorKind::Invalid;
use tapline_consumer::TableMapping;

use super::queue;
use crate::rig::{Kind, Rig, numbers};
use crate::{image, on, on_every_target};

on_every_target!(a_queue_keeps_its_order_across_a_gap_and_reused_keys);
on!(a_load_queues_records_in_the_order_of_long_keys_and_decimals: sqlite Sqlite, postgres Postgres);
on!(a_filtered_queue_keeps_its_order_without_before_images: sqlite Sqlite);

fn a_queue_keeps_its_order_across_a_gap_and_reused_keys(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    rig.source.filled("q", 3);
    rig.source.declare_queue("q");
    let refusal = rig.fails(&[Invalid], &["\"q\" is a queue file"]);
    assert!(
        refusal
            .next_step()
            .unwrap()
            .contains("allow_queue_file = true")
    );
    rig.request().allow_queue_file = true;
    rig.once();
    let queued = || {
        rig.target
            .lines("SELECT _queue_key, id, v FROM q ORDER BY _queue_key")
    };
    assert_eq!(queued(), ["1|1|old", "2|2|old", "3|3|old"]);

    let transaction = rig
        .source
        .begin()
        .delete("q", 1)
        .put("q", 1, image![1, "again"]);
    transaction
        .put("q", 2, image![2, "edited"])
        .put("q", 3, image![9, "old"])
        .commit();
    rig.catch_up();
    assert_eq!(queued(), ["2|2|edited", "3|9|old", "4|1|again"]);

    // Behind capture, 2 leaves and comes back as another record, 9 leaves, and 5 comes.
    rig.source.utility(
        "q",
        [
            (1, image![1, "again"]),
            (2, image![2, "other"]),
            (5, image![5, "new"]),
        ],
    );
    rig.once();
    assert_eq!(queued(), ["4|1|again", "5|2|other", "6|5|new"]);

    rig.source.begin().truncate("q").commit();
    rig.catch_up();
    rig.source.put("q", 1, image![1, "last"]);
    rig.catch_up();
    assert_eq!(queued(), ["7|1|last"]);
}

fn a_load_queues_records_in_the_order_of_long_keys_and_decimals(kind: Kind) {
    let mut rig = Rig::new(
        kind,
        &format!(
            "CREATE TABLE q(topic TEXT, at NUMERIC, n INT, PRIMARY KEY (topic, at));
             INSERT INTO q SELECT 'the outgoing letters' || iif(i > 20, '!', ''), i % 21 * 2.5 - 12, i
             FROM {}",
            numbers(40)
        ),
    );
    rig.request().allow_queue_file = true;
    rig.request().mappings = vec![queue("q")];
    rig.once();
    assert_eq!(
        rig.target.lines("SELECT n FROM q ORDER BY _queue_key"),
        rig.source.lines("SELECT n FROM q ORDER BY topic, at")
    );
}

fn a_filtered_queue_keeps_its_order_without_before_images(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    rig.source.filled("q", 3);
    rig.request().allow_queue_file = true;
    rig.request().mappings = vec![TableMapping {
        filter: Some("v <> 'other'".into()),
        ..queue("q")
    }];
    rig.once();
    (rig.source.begin().keys_only())
        .put("q", 4, image![4, "other"])
        .delete("q", 4)
        .delete("q", 2)
        .commit();
    rig.catch_up();
    (rig.source.begin().keys_only())
        .put("q", 1, image![1, "edited"])
        .commit();
    rig.once();
    let queued = "SELECT id, v FROM q ORDER BY _queue_key";
    assert_eq!(rig.target.lines(queued), ["1|edited", "3|old"]);
}
