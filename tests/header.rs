//! The committed headers are the ones that the code generates.

use std::fs::read_to_string;

#[test]
fn the_committed_headers_are_up_to_date() {
    for name in ["tapline.h", "tapline_exit.h"] {
        let generated = format!("{}/{name}", env!("OUT_DIR"));
        let committed = format!("{}/include/{name}", env!("CARGO_MANIFEST_DIR"));
        assert!(
            read_to_string(&generated).unwrap() == read_to_string(committed).unwrap(),
            "run: cp {generated} include/{name}"
        );
    }
}
