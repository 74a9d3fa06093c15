//! The committed header is the one that the exports generate.

#[test]
fn the_committed_header_is_up_to_date() {
    let generated = concat!(env!("OUT_DIR"), "/tapline.h");
    assert!(
        include_str!(concat!(env!("OUT_DIR"), "/tapline.h"))
            == include_str!("../include/tapline.h"),
        "run: cp {generated} include/tapline.h"
    );
}
