//! Queue files, whose records get keys of the target's.

use tapline_consumer::ErrorKind::Invalid;

use crate::rig::{Kind, Rig};
use crate::{image, on_every_target};

on_every_target!(a_queue_keeps_its_order_across_a_gap_and_reused_keys);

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
